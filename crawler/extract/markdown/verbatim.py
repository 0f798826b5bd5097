"""An element whose text goes into the Markdown as it is, with nothing escaped."""

from turbohtml import Element, Text

TAG = "crawler-verbatim"


def verbatim(markdown: str) -> Element:
    return Element(TAG, None, [Text(markdown)])
