"""Input files, as people and spreadsheets save them."""

import json
from datetime import date, time

import openpyxl
import pytest
import xlsxwriter
from project import FOLLOW

import crawler
from crawler.errors import UsageError


def tasks(name):
    crawler.run_tasks(lambda task: task.payload, [], job="job", input=name)
    return sorted(crawler.items("job"), key=str)


ROWS = [{"key": "a", "full name": "José, 中"}, {"key": "b", "full name": ""}]
CLEAN = 'key,full name\na,"José, 中"\nb,\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.csv", CLEAN.encode()),
        ("IN.CSV", CLEAN.replace("\n", "\r\n").encode("utf-8-sig")),
        ("in.csv", CLEAN.replace("\n", "\r").encode("utf-16")),
        ("in.csv", "sep=;\nOrders, 2020;\n;\n KEY ;Full  Name;\n\na;José, 中;\n;;\nb".encode()),
        ("in.csv", f"```csv\n{CLEAN}```\n"),
        ("in.csv", f"Report\nBy:\n\n{CLEAN}Key,Full name\nTotal,2\n\nMade by hand\n"),
        ("in.xlsx", CLEAN),
        ("in.json", json.dumps({"count": 2, "rows": ROWS}, indent=1)),
        ("in.json", "\n".join(map(json.dumps, ROWS))),
        ("in.jsonl", json.dumps(ROWS)),
        ("in.tsv", "key\tfull name\na\tJosé, 中\nb\t\n".encode()),
        (
            "in.jsonl",
            '\ufeff{"key":"a","full name":"José, 中"}\r\n\r\n{"key":"b","full name":""}'.encode(),
        ),
    ],
)
def test_input_files_as_people_save_them(project, name, content):
    project.write(name, content)
    crawler.run_tasks(lambda task: task.payload | {"key": task.key}, [], job="job", input=name)
    assert sorted(crawler.items("job"), key=str) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", 'key,a\nx,"two\nlines"\ny,1,2\n', "line 4: 3 cells"),
        ("in.csv", "key,a\nx,1\n,2\n", "line 3: its key is empty"),
        ("in.csv", 'key,a\nx,"open\ny,2\n', "line 2: its quotes"),
        ("in.csv", "name,a\nx,1\n", "column called key or id or url"),
        ("in.jsonl", '{"key": 1}\n\n{oops\n', "line 3: not JSON"),
        ("in.xlsx", b"PK\x03\x04cut", "not a whole .xlsx"),
        ("in.xls", b"\xd0\xcf\x11\xe0", "save it as .csv"),
        ("in.csv", "sku,country\nA1,US\nA3,ID\nA4,FR\n", "line 1: the header needs"),
        ("in.csv", "sku\nA3,ID\nA4\n\n", "line 1: the header needs"),
        ("in.csv", "id\nA3,ID\nA4,FR\n", "line 2: either this or line 1"),
        ("in.csv", "country\nUS\nID\nFR\n", "line 1: the header needs"),
        ("in.csv", "```\nkey,a\nx,1\n```\nEnjoy", "line 5: there is text outside"),
        ("in.json", '{"a": [1], "b": [2]}', "holds one array"),
        ("in.json", '{"id": 1, "tags": [2]}', "holds one array"),
        pytest.param(
            "in.txt", b"row\n" * 9000 + b"caf\xe9", "line 9001: it is not utf-8", id="late"
        ),
    ],
)
def test_a_bad_row_is_named_by_its_line(project, name, content, message):
    project.write(name, content)
    with pytest.raises(UsageError, match=message):
        tasks(name)
    assert not (project.folder / ".crawl").exists()


def test_start_urls_come_from_a_file(project, site):
    site.default = ""
    project.spider(body=FOLLOW.replace('"title": response.get("title")', "**response.meta"))
    project.write("a.txt", f"\ufeff# mine\r\n {site.url('/a')} \r\n\r\n")
    project.write("b.csv", f"Label;URL\nshoes;{site.url('/b')}\n")
    project.write("c.txt", f"{site.url('/c')}\nexample.com\n")
    project.crawl("job", "--input", "a.txt")
    project.crawl("job", "--input", "b.csv")
    assert project.items() == [{"url": site.url("/a")}, {"url": site.url("/b"), "label": "shoes"}]
    assert "c.txt, line 2" in project.refusal("job", "--input", "c.txt")


def test_workers_do_not_share_a_stream_that_start_reads(project):
    project.batch("def process(self, task): pass")
    lines = "".join(f"task {n}\n" for n in range(5000))
    project.crawl("job", "--workers", 2, "--input", "/dev/stdin", input=lines)
    assert project.status()["done"] == 5000
    body = """
    def start(self):
        self.factor = 2
        return map(Task, __import__("sys").stdin)
    def process(self, task): return self.factor
    """
    project.batch(body)
    project.crawl("job", "--fresh", "--workers", 2, input=lines)
    assert project.status()["items"] == 5000


def test_the_input_file_is_remembered(project):
    project.batch("def process(self, task): pass")
    project.write("in.txt", "".join(f"{n}\n" for n in range(7000)))
    project.crawl("job", "--input", "in.txt", "--limit", 5)
    project.crawl()
    assert project.status()["done"] == 7000


def test_an_encoding_other_than_utf_8_must_be_named(project):
    project.batch("def process(self, task): return task.payload")
    project.write("in.csv", "key,name\na,绿茶\nb,龙井茶\n".encode("gbk"))
    assert "-a encoding=" in project.refusal("job", "--input", "in.csv")
    project.crawl("job", "--input", "in.csv", "-a", "encoding=gbk")
    assert {item["name"] for item in project.items()} == {"绿茶", "龙井茶"}


def test_a_total_is_left_out_only_at_the_end_and_is_said(project):
    project.batch("def process(self, task): return task.payload")
    project.write("in.csv", "key,n\nTotal,1\nID,2\nTotal,3\n")
    assert "line 4 of the input is left out" in project.crawl("job", "--input", "in.csv").stderr
    assert sorted(item["n"] for item in project.items()) == ["1", "2"]


@pytest.mark.parametrize("name", ["in.xlsx", "in.csv"])
def test_a_workbook_reads_as_its_csv_would(project, name):
    with xlsxwriter.Workbook(name) as book:
        book.add_worksheet()
        book.add_worksheet().write("A1", "Read me first")
        sheet = book.add_worksheet()
        sheet.write("B1", "Orders")
        sheet.write_row("B3", ["ID", "Day", "Sum", "Zip", "URL"])
        sheet.write("B4", 123.0)
        sheet.write("C4", date(2024, 1, 31), book.add_format({"num_format": "d/m/yy"}))
        sheet.write_formula("D4", "=0.1+0.2", value=0.1 + 0.2)
        sheet.write("E4", 501, book.add_format({"num_format": "00000"}))
        sheet.write_url("F4", "https://a.test/#b", string="Shop")
    row = {
        "id": "123",
        "day": "2024-01-31",
        "sum": "0.3",
        "zip": "00501",
        "url": "https://a.test/#b",
    }
    assert tasks(name) == [row]
    [joined] = crawler.items("job", with_input=True)
    assert (joined["ID"], joined["_state"]) == ("123", "done")


def test_a_workbook_that_leaves_doubt_is_refused(project):
    book = openpyxl.Workbook()
    book.active.append(["key"])
    book.active.append(["=1+1"])
    book.save("formula.xlsx")
    book.copy_worksheet(book.active)
    book.save("two.xlsx")
    for name, message in (("formula", "A2: its formula has no"), ("two", "each hold a table")):
        with pytest.raises(UsageError, match=message):
            tasks(f"{name}.xlsx")


@pytest.mark.parametrize("name", ["in.csv", "in.xlsx", "in.jsonl"])
def test_key_column_names_the_key(project, name):
    rows = [("ID", "Company  ID"), ("x", "a"), ("x", "b")]
    (project.folder / "in.csv").write_text("\n".join(map(",".join, rows)))
    lines = [json.dumps(dict(zip(rows[0], row, strict=True))) for row in rows[1:]]
    (project.folder / "in.jsonl").write_text("\n".join(lines))
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("in.xlsx")
    project.batch("def process(self, task):\n    return {'is': task.key}")
    project.run(input=name, args={"key_column": "company id"})
    assert sorted(row["is"] for row in crawler.items("job", with_input=True)) == ["a", "b"]
    with pytest.raises(UsageError, match=r"(?i)firm"):
        project.run(input=name, args={"key_column": "Firm"}, fresh=True)


def test_key_column_names_a_spiders_urls_and_the_refusal_names_it(project, site):
    book = openpyxl.Workbook()
    book.active.append(["Company", "Home page"])
    book.active.append(["Acme", "their site"])
    book.active["B2"].hyperlink = site.url()
    book.save("in.xlsx")
    site.pages["/"] = "home"
    project.spider(body="def parse(self, response):\n    yield {'url': response.url}")
    assert "-a key_column=" in project.refusal("job", "--input", "in.xlsx")
    project.crawl("job", "--input", "in.xlsx", "-a", "key_column=Home page")
    assert project.items() == [{"url": site.url()}]


def test_a_workbooks_own_cells_come_back_as_they_were(project):
    book = openpyxl.Workbook()
    cells = [7, 1.5, date(2024, 1, 31), time(9, 30), True, 0.25, 1234, "007", "their site"]
    book.active.append(["ID", *"ABCDEFGH"])
    book.active.append(cells)
    book.active["F2"].number_format, book.active["G2"].number_format = "0%", "00000"
    book.active["I2"].hyperlink = "https://acme.example/"
    book.save("in.xlsx")
    project.batch("def process(self, task):\n    return {'seen': task.payload['a']}")
    project.run(input="in.xlsx")
    project.crawl("export", "job", "--with-input", "-o", "out.xlsx")

    def row(name):
        found = openpyxl.load_workbook(name).active[2]
        return [(c.value, c.number_format, c.hyperlink and c.hyperlink.target) for c in found]

    *own, seen, _state, _error = row("out.xlsx")
    assert (own, seen[0]) == (row("in.xlsx"), "1.5")
    assert next(iter(crawler.items("job", with_input=True)))["B"] == "2024-01-31"


def test_a_workbooks_escapes_are_read_as_excel_reads_them(project):
    keys = ["two\r\nlines", "only looks so: _x000D_", "x005F_"]
    with xlsxwriter.Workbook("in.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["key", *keys, "last\r"])
    project.batch("def process(self, task): return {'key': task.key}")
    project.crawl("job", "--input", "in.xlsx")
    assert {item["key"] for item in project.items()} == {*keys, "last"}
