"""The text of a PDF."""

import threading
from contextlib import closing

from crawler.errors import Fail, Unreadable, UsageError, import_extra

_PDFIUM = threading.Lock()  # it is not thread-safe, even across documents


def text_of(content: bytes) -> str:
    """Its pages, with a blank line between them. Raises `Fail` rather than give no text."""
    try:
        pdfium = import_extra("pypdfium2", "pdf")
    except UsageError as error:
        raise Unreadable(error, cause="PDF, which needs: pip install '.[pdf]'") from None
    pages = []
    try:
        with _PDFIUM, closing(pdfium.PdfDocument(content)) as document:
            for page in document:
                with closing(page):
                    pages.append(page.get_textpage().get_text_bounded().strip())
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise Unreadable(cause="encrypted PDF, which needs its password") from None
        raise Fail(f"the PDF is damaged or cut short: {error}", cause="damaged PDF") from None
    if not (text := "\n\n".join(filter(None, pages))):
        raise Unreadable(cause="PDF with no text, which needs OCR if it is a scan")
    # PDFium puts a control character where a hyphen split a word over two lines.
    return text.replace("\r\n", "\n").replace("\x02", "")
