"""What the server gives the chat page. tests/oracle/test_page.py runs the page in a browser."""

import re

from serving import KEY, ServerTest


class Page(ServerTest):
    def test_every_file_that_it_names_is_built_in_and_needs_no_key(self):
        server, types = self.serve("--api-key", KEY), {"js": "text/javascript", "css": "text/css", "svg": "image/svg"}
        page = server.request("/")
        self.assertNotIn("unsafe", page.headers["Content-Security-Policy"])
        names = re.findall(r'(?:src|href)="page/([^"]+)', page.text)
        self.assertEqual(len(names), len(re.findall(r'(?:src|href)="[^#]', page.text)))
        for name in names:
            reply = server.request(f"/page/{name}")
            self.assertEqual(reply.status, 200, name)
            self.assertIn(types[name.rpartition(".")[2]], reply.headers["Content-Type"])
            names += set(re.findall(r'^import .* "\./(.*)";', reply.text, re.MULTILINE)) - set(names)
        self.assertIn("markdown.js", names)
        self.refused(server.request("/page/../page.c"), 404, "unknown_url")
        self.refused(server.request("/page/markdown", {"text": "a"}), 401, "invalid_api_key")

    def test_html_in_markdown_stays_text(self):
        server = self.serve_capped()
        for text, html in {
            "*a* <b>&lt;": "<p><em>a</em> &lt;b&gt;&lt;</p>\n",
            "<script>\na\n</script>": "<p>&lt;script&gt;\na\n&lt;/script&gt;</p>\n",
            '```"><i>\n<i>': '<pre><code class="language-&quot;&gt;&lt;i&gt;">&lt;i&gt;\n</code></pre>\n',
            "": "",
        }.items():
            self.assertEqual(server.request("/page/markdown", {"text": text}).text, html)
        repeated = "[a] " * 1000 + "\n\n[a]: " + "b" * 4000
        for text, words in [("a" * 131_073, "limit is 131072"), (repeated, "bytes of HTML")]:
            self.refused(server.request("/page/markdown", {"text": text}), 400, "invalid_value", words, "text")
