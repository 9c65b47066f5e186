"""The built-in page, in headless Chromium."""

import re
import shutil

import pytest
from mock_upstream import MockUpstream
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from serving import LONG_CONTEXT, TOOL_TEMPLATE, Script, Server, wait_for

MARKUP = "<img src=x onerror=\"document.title='broken'\"><b>bold</b>"
PIECES = ["<think>", MARKUP + "?", "</think>", MARKUP, "\nZürich €"]


@pytest.fixture(scope="module")
def browser():
    driver = shutil.which("chromedriver")
    if not driver:
        pytest.skip("chromedriver is not installed")
    options = webdriver.ChromeOptions()
    # The sandbox cannot start as root or in most containers. No name resolves, so only loopback is reached.
    for flag in ["--headless", "--no-sandbox", "--disable-dev-shm-usage", "--no-proxy-server", "--window-size=900,700"]:
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
            yield browser


class Page:
    def __init__(self, browser, server):
        self.browser, self.server = browser, server
        browser.get(server.url)
        wait_for(lambda: self.one("#model").text, "the header")

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def one(self, selector):
        return self.all(selector)[-1]

    def ask(self, text):
        """Returns the reply's figures."""
        self.one("#input").send_keys(text, Keys.ENTER)
        wait_for(lambda: self.one("#send").text == "Send", "the reply")
        names, values = (self.all(f"article:last-child {tag}") for tag in ["dt", "dd"])
        return {name.text: value.text for name, value in zip(names, values, strict=True)}


@pytest.fixture
def open_page(browser, tmp_path):
    script = Script(tmp_path, PIECES, TOOL_TEMPLATE)
    fields = script.saying(*PIECES)
    scripted = ["--temp", 0, "--presence-penalty", fields["presence_penalty"], "--repeat-last-n", len(PIECES)]
    scripted += [f"--logit-bias={token}+{bias}" for token, bias in fields["logit_bias"].items()]
    servers = []

    def start(*options):
        servers.append(Server(tmp_path, script.model, *scripted, *options))
        return Page(browser, servers[-1])

    yield start
    for server in servers:
        server.stop()


def test_a_chat_shows_text_as_text_with_its_figures(open_page, browser):
    page = open_page("-c", 512)
    assert page.one("#model").text == "scripted, 512 tokens of context"
    first = page.ask(MARKUP)
    assert page.one(".user").text == MARKUP
    assert page.one(".assistant .text").text == MARKUP + "\nZürich €"
    page.one("summary").click()
    assert page.one(".reasoning").text == MARKUP + "?"
    assert (page.all("main img, main b"), browser.title) == ([], "troika")

    assert re.fullmatch(r"\d+ ms", first["First token"]) and re.fullmatch(r"6 tokens, [\d.]+/s", first["Reply"])
    assert (first["Prefill"], first["Decode"], first["Evidence"]) == ("cpu 100%", "cpu 100%", "measured")
    prompt = re.fullmatch(r"0 of (\d+) \(0%\)", first["Cache hit"])[1]
    assert page.ask("Again")["Cache hit"].startswith(f"{prompt} of ")

    page.one("#clear").click()
    assert page.all("article") == []
    assert f" of {prompt} " in page.ask(MARKUP)["Cache hit"]
    assert browser.get_log("browser") == []


def test_an_error_is_shown_and_left_out_of_the_history(open_page):
    page = open_page("-c", 64)
    assert page.ask("A" * 80) == {}
    assert "64" in page.one(".error").text
    assert "Reply" in page.ask("A")


def test_an_upstream_may_give_fewer_figures(open_page):
    timings = {"cache_n": 1, "prompt_n": 3, "predicted_n": 2, "predicted_per_second": 5}  # as llama-server's
    upstream = MockUpstream(lambda reply: reply.answer(timings=timings))
    try:
        page = open_page("--upstream", f"m={upstream.url}", "--no-local")
        assert page.ask("A") == {"Reply": "2 tokens, 5.0/s", "Cache hit": "1 of 4 (25%)"}
        assert page.one(".error").text == ""
    finally:
        upstream.stop()


def test_it_asks_for_the_key(open_page):
    page = open_page("--api-key", "red")
    assert "API key" in page.one("#model").text
    page.one("#key").send_keys("red", Keys.ENTER)
    wait_for(lambda: not page.one("#login").is_displayed(), "the key to be taken")
    assert "Reply" in page.ask("A")


def test_stop_cancels_the_work(open_page):
    page = open_page("-c", LONG_CONTEXT, "--ignore-eos")
    page.one("#input").send_keys("A", Keys.ENTER)
    page.server.wait_until(requests_processing=1)
    page.one("#send").click()
    page.server.wait_until(requests_cancelled_total=1)
    wait_for(lambda: page.one(".error").text == "Stopped.", "the note")
