"""Opening a page as a browser does, and finding things in it."""

from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

from tests.service import ROOT

BROWSER = {"accept": "text/html", "sec-fetch-mode": "navigate"}
VOID = {"meta", "link", "img", "input"}


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attrs):
        self.tree.start(tag, {name: value or "" for name, value in attrs})
        if tag in VOID:
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag, f"</{tag}> closes another element"

    def handle_data(self, data):
        self.tree.data(data)


def visit(client, path, status=200, form=None, key=None):
    headers = BROWSER | ({"authorization": f"Bearer {key}"} if key else {})
    response = client.request("POST" if form else "GET", ROOT + path, headers=headers, data=form)
    assert response.status_code == status, response.text
    assert "default-src 'none'" in response.headers["content-security-policy"]
    assert "unsafe" not in response.headers["content-security-policy"]
    return parse(response.text)


def parse(page):
    parser = _Parser()
    parser.feed(page)
    return parser.tree.close()


def text(element):
    return " ".join("".join(element.itertext()).split())


def by_id(page, name):
    return page.find(f".//*[@id='{name}']")


def charts(page):
    return {figure.get("id") for figure in page.iter("figure")}


def tips(chart):
    return [title.text for title in chart.iter("title")]


def buttons(page):
    return {text(button) for button in page.iter("button")}
