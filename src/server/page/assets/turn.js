// Draws one question with its reply and the reply's figures.

import {copyOnClick, element, fromTemplate, picture} from "./dom.js";
import {markdownView} from "./markdown.js";

const COLOURS = {cpu: "#0072b2", gpu: "#e69f00", npu: "#009e73"}, OTHER_COLOUR = "#cc79a7";
const ENDINGS = {length: "cut short at the token limit", stopped: "stopped"};

const duration = ms => ms < 1000 ? `${ms.toFixed(0)} ms` : `${(ms / 1000).toFixed(1)} s`;

// An upstream's timings may lack any of these.
function describe({timings: t = {}, model, finish}) {
  return [
    t.predicted_per_second && `${t.predicted_per_second.toFixed(1)} tokens/s`,
    t.predicted_n && `${t.predicted_n} token${t.predicted_n > 1 ? "s" : ""}`,
    t.first_token_ms && `first in ${duration(t.first_token_ms)}`,
    t.cache_n + t.prompt_n && `${t.cache_n} of ${t.cache_n + t.prompt_n} prompt tokens cached`,
    t.evidence !== "measured" && t.evidence,
    ENDINGS[finish],
    finish && model,
  ].filter(Boolean).map(text => element("span", "", text));
}

function shareBar(title, shares = {}) {
  const parts = Object.entries(shares).filter(([, share]) => share >= 0.005);
  if (!parts.length) return [];
  const bar = element("span", "bar"), row = element("div", "share", title, bar);
  for (const [device, share] of parts) {
    const piece = bar.appendChild(element("i"));
    const label = row.appendChild(element("span", "device", `${device.toUpperCase()} ${Math.round(100 * share)}%`));
    piece.style.flexGrow = 100 * share;
    for (const node of [piece, label]) node.style.setProperty("--device", COLOURS[device] ?? OTHER_COLOUR);
  }
  row.title = "Each device's share of the matrix multiplications";
  return [row];
}

// `askAgain` is given the question, which the user may have edited. `update` draws what the turn holds by then.
export function turnView(turn, askAgain) {
  const article = fromTemplate("turn"), part = selector => article.querySelector(selector);
  const showAnswer = markdownView(part(".answer")), reasoning = part(".reasoning").appendChild(new Text());
  part(".question p").textContent = turn.question;
  part(".images").append(...turn.images.map(picture));
  const editor = part(".editor"), field = part("textarea");
  part(".regenerate").onclick = () => askAgain(turn.question);
  part(".edit").onclick = () => {
    editor.hidden = false;
    field.value = turn.question;
    field.focus();
  };
  editor.onreset = () => editor.hidden = true;
  editor.onsubmit = event => {
    event.preventDefault();
    if (field.value.trim()) askAgain(field.value);
  };
  copyOnClick(part(".copy"), () => turn.content);

  function update(isRunning) {
    article.classList.toggle("running", isRunning);
    article.ariaBusy = isRunning;
    part("details").hidden = !turn.reasoning;
    part("summary").textContent = isRunning && !turn.content ? "Thinking…" : "Reasoning";
    reasoning.appendData(turn.reasoning.slice(reasoning.length));
    showAnswer(turn.content);
    if (isRunning) return;
    const share = turn.timings?.share;
    part(".error").textContent = turn.error ?? (turn.finish ? "" : "This reply has not finished.");
    part(".figures p").replaceChildren(...describe(turn));
    part(".shares").replaceChildren(...shareBar("Prompt", share?.prefill), ...shareBar("Reply", share?.decode));
  }
  return {article, update};
}
