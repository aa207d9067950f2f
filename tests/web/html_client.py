import re

import httpx


class HtmlClient(httpx.Client):
    """An HTTP client that requests HTML, keeps cookies and submits forms with their CSRF token."""

    def __init__(self, server):
        super().__init__(
            base_url=server.root_url, headers={"Accept": "text/html"}, timeout=90, verify=False, trust_env=False
        )

    def submit_form(self, url, **fields):
        token = re.search(r'name="csrf-token" content="(\w+)"', self.get(url).text)[1]
        return self.post(url, data={"csrf": token} | fields)

    def is_signed_in(self):
        return self.get("/").status_code == 200
