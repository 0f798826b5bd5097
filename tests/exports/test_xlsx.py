"""Excel's limit on a cell, which is in UTF-16 units."""

import openpyxl


def test_long_text_runs_on_and_no_pair_is_split(project):
    texts = ["😀" * 20_000, "a" + "😀" * 16_383, "😀" * 32_767, "a" * 32_768]
    start = f"def start(self): return [Task(str(n), t) for n, t in enumerate({texts!r})]"
    project.batch(
        start + "\ndef process(self, task): return {'text': task.payload, 'n': int(task.key)}"
    )
    project.run()
    project.crawl("export", "job", "-o", "out.xlsx")
    head, *rows = openpyxl.load_workbook("out.xlsx").active.values
    assert head == ("text", "text (2)", "text (3)", "n")
    cells = {row[-1]: [*filter(None, row[:-1])] for row in rows}
    assert ["".join(cells[n]) for n in range(4)] == texts
    units = [[len(cell.encode("utf-16-le")) // 2 for cell in cells[n]] for n in range(4)]
    assert units == [[32_766, 7_234], [32_767], [32_766, 32_766, 2], [32_767, 1]]
