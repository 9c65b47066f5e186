"""The built-in page, in headless Chromium."""

import re
import shutil

import pytest
from harness import MODELS
from mock_upstream import MockUpstream, delta, event
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select
from serving import LONG_CONTEXT, TOOL_TEMPLATE, Script, wait_for

MARKUP = "<img src=x onerror=\"document.title='broken'\"><b>bold</b>"
VISION = MODELS.parent / "vision"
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
        browser.get_log("browser")
        browser.get(server.url)
        self.wait_until_ready()

    def wait_until_ready(self):
        wait_for(lambda: self.all("#model option") or self.text("#notice"), "the models")

    def reload(self):
        self.browser.refresh()
        self.wait_until_ready()

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def one(self, selector):
        return self.all(selector)[-1]

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(node => node.innerText)"
        return self.browser.execute_script(script, selector)

    def text(self, selector):
        return "".join(self.texts(selector)[-1:])

    def shows(self, selector, text):
        wait_for(lambda: self.text(selector) == text, f"{selector} to show {text!r}")

    def figures(self):
        """Those of the last reply, once it has ended."""
        wait_for(lambda: self.all("article") and not self.all(".running"), "the reply")
        return self.texts("article:last-child .figures p span")

    def ask(self, text):
        self.one("#input").send_keys(text, Keys.ENTER)
        return self.figures()

    def prompt_tokens(self, text):
        return int(re.search(r"(\d+) prompt tokens", " ".join(self.ask(text)))[1])

    def set(self, **fields):
        self.one("#open-settings").click()
        for name, value in fields.items():
            self.one(f"[name={name}]").send_keys(value)
        self.one("#done").click()
        wait_for(lambda: self.all("#open-settings.changed"), "the settings")


@pytest.fixture
def open_page(browser, serve, tmp_path):
    script = Script(tmp_path, PIECES, TOOL_TEMPLATE)
    fields = script.saying(*PIECES)
    scripted = ["--temp", 0, "--presence-penalty", fields["presence_penalty"], "--repeat-last-n", len(PIECES)]
    scripted += [f"--logit-bias={token}+{bias}" for token, bias in fields["logit_bias"].items()]
    return lambda *options: Page(browser, serve(script.model, *scripted, *options))


@pytest.fixture
def upstream():
    upstream = MockUpstream()
    yield upstream
    upstream.stop()


@pytest.fixture
def page(open_page, upstream):
    """Its replies are the upstream's."""
    return open_page("--upstream", f"m={upstream.url}", "--no-local")


def saying(text):
    pieces = [delta(text[at : at + 7]) for at in range(0, len(text), 7)]
    return lambda reply: reply.stream(*pieces, delta("", "stop"), event("[DONE]"))


def test_a_chat_shows_text_as_text_with_its_figures(open_page, browser):
    page = open_page("-c", 512)
    assert page.text("#about") == "scripted has 512 tokens of context."
    assert not page.one("#attach").is_displayed()
    speed, tokens, first, cached, model = page.ask(MARKUP)
    page.shows(".answer", MARKUP + "\nZürich €")
    assert page.text(".question p") == page.text("#chats .open") == MARKUP
    assert not page.one(".reasoning").is_displayed()
    page.one("summary").click()
    assert page.one(".reasoning").text == MARKUP + "?"
    assert (page.all("main img, b"), browser.title) == ([], "troika")

    assert re.fullmatch(r"[\d.]+ tokens/s", speed) and re.fullmatch(r"first in [\d.]+ m?s", first)
    assert (tokens, model, page.texts(".device")) == ("6 tokens", "scripted", ["CPU 100%"] * 2)
    prompt = re.fullmatch(r"0 of (\d+) prompt tokens cached", cached)[1]
    assert page.ask("Again")[3].startswith(f"{prompt} of ")

    page.one("#new").click()
    assert page.all("article") == []
    assert f" of {prompt} " in page.ask(MARKUP)[3]
    assert browser.get_log("browser") == []


def test_it_shows_each_devices_share(open_page):
    page = open_page("--emulate", "ryzen-ai-370", "--policy", "only:gpu")
    assert "emulated" in page.ask("A")
    assert page.texts(".device") == ["GPU 100%"] * 2


def test_markdown_is_drawn_and_code_is_highlighted(page, upstream, browser):
    code = 'def f():\n    return "<b>"'
    text = f"# Title\n\n3. **a**\n   - b\n4. `c`\n\n| x | y |\n|---|--:|\n| 1 | 2 |\n\n```python\n{code}\n```\nOne\nTwo"
    upstream.script = saying(text)
    page.ask("A")
    page.shows(".answer > p", "One\nTwo")
    found = [page.text(f".answer {part}") for part in ["h1", "ol[start='3'] strong", "ol ul", "td[align=right]", "pre"]]
    assert found == ["Title", "a", "b", "2", code]
    assert (page.texts(".t-keyword"), page.text(".t-string")) == (["def", "return"], '"<b>"')
    page.one(".code button").click()
    page.one("#input").send_keys(Keys.CONTROL, "v")
    assert page.one("#input").get_property("value") == code
    assert browser.get_log("browser") == []


def test_arithmetic_keeps_its_stars(page, upstream):
    sums = ["2*3*4 = 24", "x**2 + y**2", "a*b + c*d"]
    upstream.script = saying("\n\n".join([*sums, "**H**yper**T**ext, *b* and 这是**重点**内容", "End"]))
    page.ask("A")
    page.shows(".answer > p", "End")
    assert (page.texts(".answer > p")[:3], page.texts(".answer :is(em, strong)")) == (sums, ["H", "T", "b", "重点"])


def test_a_paragraph_runs_in_the_direction_of_its_script(page, upstream):
    upstream.script = saying("**שלום** עולם!\n\n- אחד\n\n1. One\n\n> שניים\n\n**Hello** world!")
    page.ask("A")
    page.shows(".answer > p", "Hello world!")
    middle = page.one(".answer").rect["x"] + page.one(".answer").rect["width"] / 2
    assert [word.rect["x"] > middle for word in page.all(".answer strong")] == [True, False]
    blocks = page.all(".answer :is(ul, ol, blockquote)")
    assert [block.value_of_css_property("direction") for block in blocks] == ["rtl", "ltr", "rtl"]


def test_a_models_text_makes_no_markup_and_loads_nothing(page, upstream, browser):
    texts = [MARKUP, "<script>document.title='broken'</script>", "<style>*{display:none}</style>", "<a id=x>y</a>"]
    links = ["[a](javascript:print())", "[b](JaVa&#x53;cript:print())", "[c](data:text/html,x)", "[d](/api/ps)"]
    links += [f'![e" onload="print()]({upstream.url}/picture)', f"[f]({upstream.url}/link 'x\" onclick=\"print()')"]
    blocks = [f"```{language}\n{MARKUP}\n```" for language in ["html", "constructor", "__proto__", '"><b>']]
    upstream.script = saying("\n\n".join([*texts, *links, *blocks, "End"]))
    page.ask("A")
    page.shows(".answer > p", "End")
    assert page.texts(".answer > p")[: len(texts)] == texts
    assert page.texts(".answer pre") == [MARKUP] * len(blocks)
    assert [link.get_attribute("href") for link in page.all(".answer a")] == [
        f"{upstream.url}/{name}" for name in ["picture", "link"]
    ]
    script = "return [...document.querySelectorAll('.answer *')].flatMap(n => [n.localName, ...n.getAttributeNames()])"
    allowed = {"p", "span", "a", "div", "button", "pre", "code", "class", "href", "title", "target", "rel"}
    assert set(browser.execute_script(script)) == allowed
    assert (browser.title, "/picture" in upstream.checks, browser.get_log("browser")) == ("troika", False, [])


def test_chats_and_their_settings_are_saved(page, upstream, browser):
    page.set(system="Be brief.", temperature="0.25", top_k="7")
    page.ask("First")
    page.one("#new").click()
    page.ask("Second")
    wait_for(lambda: saved_replies(browser) == ["from mock"] * 2, "the chats to be saved")
    page.reload()
    assert (page.texts("#chats .open"), page.text(".question p")) == (["Second", "First"], "Second")
    page.one("#chats .open").click()
    page.shows(".answer", "from mock")
    page.ask("Third")
    body = upstream.requests[-1].body
    assert [message["content"] for message in body["messages"]] == ["Be brief.", "First", "from mock", "Third"]
    assert (body["temperature"], body["top_k"], body["min_p"]) == (0.25, 7, pytest.approx(0.05))  # the default

    browser.execute_script("document.querySelector('.current .delete').focus()")
    page.one(".current .delete").click()
    browser.switch_to.alert.accept()
    wait_for(lambda: not page.all("article"), "a new chat")
    page.reload()
    assert page.texts("#chats .open") == ["Second"]


def saved_replies(browser):
    script = "return (await (await import('./page/store.js')).loadChats()).map(chat => chat.turns.at(-1).content)"
    return browser.execute_script(script)


def test_regenerating_and_editing_replace_the_reply_unless_they_fail(page, upstream):
    page.ask("A")
    upstream.script = saying("other")
    page.one(".regenerate").click()
    page.shows(".answer", "other")
    page.figures()
    page.one(".edit").click()
    page.one(".editor textarea").send_keys("B")
    page.one(".editor .primary").click()
    page.shows(".answer", "other")
    page.figures()
    assert [seen.body["messages"] for seen in upstream.requests] == [
        [{"role": "user", "content": text}] for text in ["A", "A", "AB"]
    ]
    upstream.script = lambda reply: reply.whole(400, {"error": {"message": "Not now."}})
    page.one(".regenerate").click()
    wait_for(lambda: "Not now." in page.text("#notice"), "the error")
    page.shows(".answer", "other")
    assert page.texts(".question p") == ["AB"]


def test_the_picker_has_the_chat_models(browser, serve, tmp_path):
    (models := tmp_path / "models").mkdir()
    for path in [MODELS / "llama.gguf", MODELS / "gemma3.gguf", MODELS.parent / "embedders/bert.gguf"]:
        shutil.copy(path, models)
    page = Page(browser, serve(f"--models-dir={models}", "-n", 2))
    assert page.texts("#model option") == ["gemma3", "llama"]
    Select(page.one("#model")).select_by_value("llama")
    assert page.ask("A")[-1] == "llama"
    assert [model["name"] for model in page.server.json("/api/ps")["models"]] == ["llama:latest"]


def test_a_model_that_sees_is_sent_images(browser, serve, tmp_path):
    page = Page(browser, serve(VISION / "gemma3", "-n", 2))
    without = page.prompt_tokens("A")
    page.one("#new").click()
    (tmp_path / "broken.png").write_text("no picture")
    page.one("#files").send_keys(f"{tmp_path / 'broken.png'}\n{VISION / 'wide.png'}")
    wait_for(lambda: page.all("#attached img"), "the image")
    assert (page.one("#attach").is_displayed(), "broken.png is not an image" in page.text("#notice")) == (True, True)
    assert page.prompt_tokens("A") > without
    assert (len(page.all(".question img")), page.all("#attached img"), page.text(".error")) == (1, [], "")


def test_a_chat_with_images_is_not_sent_to_a_model_that_takes_none(browser, serve, tmp_path):
    shutil.copytree(VISION / "gemma3", tmp_path / "models/sees")
    shutil.copy(MODELS / "llama.gguf", tmp_path / "models")
    page = Page(browser, serve(f"--models-dir={tmp_path / 'models'}", "-n", 4, "--temp", 0))
    Select(page.one("#model")).select_by_value("sees")
    page.one("#files").send_keys(str(VISION / "wide.png"))
    wait_for(lambda: page.all("#attached img"), "the image")
    page.ask("A")
    Select(page.one("#model")).select_by_value("llama")
    page.one("#input").send_keys("B", Keys.ENTER)
    assert page.text("#notice").startswith("This chat has images, and llama takes none.")
    assert (page.one("#input").get_property("value"), len(page.all("article"))) == ("B", 1)


def test_it_fits_a_phone(page, upstream, browser):
    metrics = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    try:
        upstream.script = saying(f"{'word' * 40}\n\n```\n{'code ' * 40}\n```\n{'| cell ' * 20}|\n{'|---' * 20}|\n\nEnd")
        page.ask("A" * 200)
        page.shows(".answer > p", "End")
        widths = "return ['html', '#scroller'].map(selector => document.querySelector(selector).scrollWidth)"
        assert max(browser.execute_script(widths)) <= 360
        wait_for(lambda: not page.one("#new").is_displayed(), "the list to close")
        page.one("#menu").click()
        wait_for(page.one("#new").is_displayed, "the list to open")
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_an_error_is_shown_and_left_out_of_the_history(open_page):
    page = open_page("-c", 64)
    assert page.ask("A" * 80) == []
    assert "64" in page.text(".error")
    assert "6 tokens" in page.ask("A")


def test_an_upstream_may_give_fewer_figures(page, upstream):
    timings = {"cache_n": 1, "prompt_n": 3, "predicted_n": 2, "predicted_per_second": 5}  # as llama-server's
    upstream.script = lambda reply: reply.answer(timings=timings)
    assert page.ask("A") == ["5.0 tokens/s", "2 tokens", "1 of 4 prompt tokens cached", "scripted"]
    assert page.text(".error") == ""


def test_it_asks_for_the_key(open_page):
    page = open_page("--api-key", "red")
    assert "API key" in page.text("#notice")
    page.one("#key").send_keys("red", Keys.ENTER)
    wait_for(lambda: not page.one("#login").is_displayed(), "the key to be taken")
    assert "6 tokens" in page.ask("A")
    wait_for(lambda: page.all(".answer p:not(.plain)"), "the Markdown")


def test_stop_cancels_the_work(open_page):
    page = open_page("-c", LONG_CONTEXT, "--ignore-eos")
    page.one("#input").send_keys("A", Keys.ENTER)
    page.server.wait_until(requests_processing=1)
    page.one("#stop").click()
    page.server.wait_until(requests_cancelled_total=1)
    assert page.figures() == ["stopped", "scripted"]
