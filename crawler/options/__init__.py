"""What a user sets: settings, arguments, and hints for Scrapy's names."""
