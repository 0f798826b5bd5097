"""Writing a view of a job to a file, a folder or a table, whole or not at all."""

from crawler.exports.delivery import Delivered, Delivery
from crawler.exports.targets import STDOUT
from crawler.exports.views import View

__all__ = ["STDOUT", "Delivered", "Delivery", "View"]
