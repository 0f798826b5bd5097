from crawler import Spider


class Missing(Spider):
    """Every page fails with 404."""

    name = "missing"
    settings = {"delay": 0, "per_host": 32}

    def start(self):
        return (f"http://127.0.0.1:{self.port}/missing/{page}" for page in range(int(self.pages)))

    def parse(self, response):
        raise AssertionError(f"{response.url} should be missing")
