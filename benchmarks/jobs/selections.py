"""What both crawlers of the `shop` benchmark take from each page: the first match of each."""

SELECTIONS = {
    "title": "title::text",
    "heading": "h1::text",
    "subheading": "h2::text",
    "language": "html::attr(lang)",
    "description": "meta[name=description]::attr(content)",
    "social_title": "meta[property='og:title']::attr(content)",
    "social_image": "meta[property='og:image']::attr(content)",
    "canonical": "link[rel=canonical]::attr(href)",
    "price": "[class*=price]::text",
    "old_price": "del::text",
    "sku": "[itemprop=sku]::attr(content)",
    "rating": "[class*=rating]::attr(class)",
    "image": "img::attr(src)",
    "image_text": "main img::attr(alt)",
    "crumb": "[class*=breadcrumb] a::text",
    "paragraph": "p::text",
    "feature": "ul li::text",
    "button": "button::text",
    "action": "form::attr(action)",
    "next": "a[rel=next]::attr(href)",
}
