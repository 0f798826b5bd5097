"""What a tab shows, as HTML and as a picture."""

import asyncio
import re
import uuid
from typing import TYPE_CHECKING

from crawler.extract.document import Document
from crawler.fetch.downloads.saving import writing_in
from crawler.folders import Folder
from crawler.records.page import Page

if TYPE_CHECKING:
    from playwright import async_api as playwright

# The copy is made in an inert document, where no element loads or runs anything.
_FLAT_HTML = """() => {
  const inert = document.implementation.createHTMLDocument();
  const copy = (node, parent) => {
    if (node instanceof HTMLSlotElement && node.getRootNode() instanceof ShadowRoot) {
      const assigned = node.assignedNodes();
      for (const child of assigned.length ? assigned : node.childNodes) copy(child, parent);
    } else {
      const twin = parent.appendChild(inert.importNode(node, node instanceof HTMLTemplateElement));
      for (const child of (node.shadowRoot ?? node).childNodes) copy(child, twin);
    }
  };
  if (![...document.querySelectorAll("*")].some(element => element.shadowRoot)) return null;
  copy(document.documentElement, inert.body);
  const doctype = document.doctype ? new XMLSerializer().serializeToString(document.doctype) : "";
  return doctype + inert.body.innerHTML;
}"""


def is_web_page(page: Page) -> bool:
    """Chromium wraps anything else in a viewer's HTML, or saves it and shows nothing."""
    is_markup = page.media_type in ("", "text/html") or page.media_type.endswith("xml")
    has_body = page.status not in (204, 205) and not page.is_truncated
    return is_markup and has_body and not is_attached(page) and Document(page, None).kind == "html"


def is_attached(page: Page) -> bool:
    return (page.header("content-disposition") or "").lower().startswith("attachment")


async def html(tab: "playwright.Page") -> bytes:
    """Each open shadow root stands in its host, with its slots filled."""
    text: str = await tab.evaluate(_FLAT_HTML) or await tab.content()
    return text.encode(errors="replace")


async def has_text(tab: "playwright.Page") -> bool:
    return await tab.get_by_text(re.compile(r"\S")).count() > 0


async def save(png: bytes, folder: Folder, name: str) -> str:
    """Returns its address."""
    with writing_in(folder):
        await asyncio.to_thread(_write_whole, png, folder, name)
    return folder.address(name)


def _write_whole(content: bytes, folder: Folder, name: str) -> None:
    part = folder.scratch() / uuid.uuid4().hex
    part.parent.mkdir(parents=True, exist_ok=True)
    part.write_bytes(content)
    folder.take(part, name)
