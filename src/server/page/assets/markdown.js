// Shows a model's Markdown. The server parses it with md4c, which takes any HTML in it for text. The result is then
// built again from known elements alone, so no attribute of the model's choosing reaches the page but a web address.

import {parseMarkdown} from "./api.js";
import {copyOnClick, element} from "./dom.js";

const INLINE = new Set(["em", "strong", "del", "code", "a", "img", "input"]);
const PLAIN = new Set("p h1 h2 h3 h4 h5 h6 li hr br em strong del code thead tbody tr".split(" "));
const STARS = new Map([["em", "*"], ["strong", "**"]]);
const PAUSE_MS = 80; // between the renderings of a growing reply
const LONGEST_HIGHLIGHTED = 50000;

// Prism is absent from a build whose system has no package of it.
function highlight(text, language) {
  const grammar = window.Prism?.languages[language];
  if (grammar?.constructor !== Object || text.length > LONGEST_HIGHLIGHTED) return [text];
  const classesOf = ({type, alias = []}) => [type, alias].flat().map(name => `t-${name}`).join(" ");
  const nodes = tokens => [tokens].flat().map(token => typeof token === "string" ? token
    : element("span", classesOf(token), ...nodes(token.content)));
  return nodes(Prism.tokenize(text, grammar));
}

function codeBlock(source) {
  const text = source.textContent.replace(/\n$/, ""), button = element("button", "", "Copy");
  const language = source.firstChild.className.replace(/^language-/, "").toLowerCase();
  copyOnClick(button, () => text);
  const code = element("code", "", ...highlight(text, language.replace(/^c\+\+$/, "cpp")));
  return element("div", "code", element("div", "", element("span", "", language), button), element("pre", "", code));
}

function link(href, ...children) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return element("span", "", ...children);
  return Object.assign(element("a", "", ...children), {href, title: href, target: "_blank", rel: "noreferrer"});
}

// Markdown takes the stars of 2*3*4 and x**2+y**2 for emphasis, and would show 234. Only stars can do so inside a word.
function isArithmetic({previousSibling: before, nextSibling: after, localName, textContent}) {
  if (localName === "strong" && /^[a-z]+$/i.test(textContent)) return false; // as in **H**yper**T**ext
  return /[a-z\d)\]]$/i.test(before?.data ?? "") && /^[a-z\d(]/i.test(after?.data ?? "");
}

function rebuild(source) {
  if (source.nodeType === Node.TEXT_NODE) {
    // Line ends are kept, since models write verse and addresses so; but not those that md4c puts after a block.
    const before = source.previousSibling ?? (source.parentNode.localName === "li" && source.parentNode);
    return before && !INLINE.has(before.localName) ? source.data.replace(/^\n/, "") : source.data;
  }
  const tag = source.localName, attribute = name => source.getAttribute(name) ?? "";
  if (tag === "pre") return codeBlock(source);
  const children = [...source.childNodes].map(rebuild), make = () => element(tag, "", ...children);
  if (STARS.has(tag) && isArithmetic(source)) return element("span", "", STARS.get(tag), ...children, STARS.get(tag));
  switch (tag) {
  case "a": return link(attribute("href"), ...children);
  case "img": return link(attribute("src"), attribute("alt") || "image"); // loading it would tell its host of the chat
  case "input": return source.checked ? "☑ " : "☐ ";
  case "ol": return Object.assign(make(), {start: source.start, dir: "auto"});
  case "ul": case "blockquote": return Object.assign(make(), {dir: "auto"}); // the marks go where its script starts
  case "table": return element("div", "table", make());
  case "th": case "td": return Object.assign(make(), /^(center|right)$/.test(source.align) && {align: source.align});
  default: return PLAIN.has(tag) ? make() : element("span", "", ...children);
  }
}

// Returns a function that shows a text in `container`. Blocks that have not changed stay, and so does a selection in
// them. Without the server, the text is shown as it is.
export function markdownView(container) {
  let wanted = "", shown = "", sources = [], isBusy = false;

  function showPlain(text) {
    sources = [];
    container.replaceChildren(...text ? [element("p", "plain", text)] : []);
  }

  function showBlocks(parsed) {
    const blocks = [...parsed.body.children];
    let same = 0;
    while (same < blocks.length && blocks[same].isEqualNode(sources[same] ?? null)) same++;
    while (container.childNodes.length > same) container.lastChild.remove();
    container.append(...blocks.slice(same).map(rebuild));
    sources = blocks;
  }

  return async text => {
    wanted = text;
    if (isBusy) return;
    for (isBusy = true; shown !== wanted; await new Promise(resume => setTimeout(resume, PAUSE_MS))) {
      shown = wanted;
      await parseMarkdown(shown).then(showBlocks).catch(() => showPlain(shown));
    }
    isBusy = false;
  };
}
