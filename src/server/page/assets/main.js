// The chat page: which chat is open, and what its controls do.

import {listModels, useKey} from "./api.js";
import {$, element, fromTemplate, picture} from "./dom.js";
import {readImage} from "./images.js";
import {generate} from "./reply.js";
import {deleteChat, loadChats, saveChat, watchChats} from "./store.js";
import {turnView} from "./turn.js";

const SAVE_EVERY_MS = 3000; // while a reply grows

const chats = new Map(); // by id
const runs = new Map(); // the AbortController of each chat whose reply is growing
let current, lastView, models = [], attached = [], followsEnd = true;

function complain(error) {
  $("notice").textContent = error.message;
  if (error.status === 401) $("login").hidden = false;
}

// ---- Chats

function newChat() {
  const {model, settings = {}} = JSON.parse(localStorage.getItem("troika-defaults")) ?? {};
  return {id: crypto.getRandomValues(new Uint32Array(2)).join(""), model, settings, turns: []};
}

function save(chat) {
  if (!chats.has(chat.id)) return;
  saveChat(chat).catch(error => complain(new Error(`This chat could not be saved: ${error.message || error.name}`)));
}

function rememberChoices() {
  localStorage.setItem("troika-defaults", JSON.stringify({model: current.model, settings: current.settings}));
  save(current);
  drawControls();
}

const titleOf = chat => chat.turns[0]?.question.trim().slice(0, 80) || "Image";

function forget(id) {
  runs.get(id)?.abort();
  chats.delete(id);
  if (id === current.id) open(newChat());
  drawList();
}

function drawList() {
  $("chats").replaceChildren(...[...chats.values()].sort((a, b) => b.updated - a.updated).map(chat => {
    const row = fromTemplate("chat-row"), [opener, deleter] = row.children;
    row.classList.toggle("current", chat === current);
    opener.textContent = opener.title = titleOf(chat);
    opener.onclick = () => visit(chat);
    deleter.onclick = () => {
      if (confirm(`Delete “${titleOf(chat)}”?`)) deleteChat(chat.id).then(() => forget(chat.id), complain);
    };
    return row;
  }));
}

function drawTurn(turn) {
  lastView?.article.querySelector(".editor").reset(); // only the last question can be asked again
  lastView = turnView(turn, askAgain);
  lastView.update(runs.has(current.id) && turn === current.turns.at(-1));
  $("log").append(lastView.article);
  followsEnd = true;
}

const currentModel = () => models.find(model => model.id === current.model) ?? models[0];

function drawControls() {
  const model = currentModel(), isRunning = runs.has(current.id);
  $("model").value = model?.id;
  $("model").hidden = !model;
  $("about").textContent = model ? `${model.id} has ${model.meta.n_ctx.toLocaleString("en")} tokens of context.` : "";
  $("attach").hidden = !model?.meta.vision;
  $("send").hidden = isRunning;
  $("stop").hidden = !isRunning;
  $("open-settings").classList.toggle("changed", Object.keys(current.settings).length > 0);
  $("attached").replaceChildren(...attached.map((url, index) => Object.assign(element("button", "", picture(url)), {
    type: "button",
    ariaLabel: "Remove this image",
    onclick: () => {
      attached.splice(index, 1);
      drawControls();
    },
  })));
}

function open(chat) {
  current = chat;
  history.replaceState(null, "", chats.has(chat.id) ? `#${chat.id}` : location.pathname);
  $("log").replaceChildren();
  chat.turns.forEach(drawTurn);
  drawList();
  drawControls();
}

function visit(chat) {
  document.body.classList.remove("with-menu");
  open(chat);
  if (matchMedia("(pointer: fine)").matches) $("input").focus();
}

// ---- Replies

// `replaced` is a turn that comes back if the new one gets no text, so that trying again never loses an answer.
async function ask(question, images, replaced) {
  const chat = current, run = new AbortController();
  chat.model = currentModel()?.id ?? chat.model;
  chat.updated = Date.now();
  const turn = {question, images, model: chat.model, content: "", reasoning: ""};
  const hasText = () => turn.content || !replaced?.content;
  chat.turns.push(turn);
  chats.set(chat.id, chat);
  runs.set(chat.id, run);
  $("notice").textContent = "";
  history.replaceState(null, "", `#${chat.id}`);
  drawTurn(turn);
  drawList();
  drawControls();
  if (hasText()) save(chat);

  let savedAt = Date.now();
  const failure = await generate(chat, run.signal, () => {
    if (chat === current) lastView.update(true);
    if (Date.now() - savedAt < SAVE_EVERY_MS || !hasText()) return;
    savedAt = Date.now();
    save(chat);
  });
  runs.delete(chat.id);
  if (failure && (failure.status === 401 || !hasText())) complain(failure);
  if (!hasText()) chat.turns.splice(-1, 1, replaced);
  save(chat);
  if (chat !== current) return;
  if (hasText()) lastView.update(false); else open(chat);
  drawControls();
}

// The model may have been changed since a picture was sent or attached.
function refusesImages(images) {
  const model = currentModel();
  const hasImages = images.length || current.turns.some(turn => turn.content && turn.images.length);
  if (!hasImages || !model || model.meta.vision) return false;
  complain(new Error(`This chat has images, and ${model.id} takes none. Choose another model, or start a new chat.`));
  return true;
}

function askAgain(question) {
  if (refusesImages(current.turns.at(-1).images)) return;
  const turn = current.turns.pop();
  lastView.article.remove();
  ask(question, turn.images, turn);
}

// ---- Controls

function fitInput() {
  $("input").style.height = "auto";
  $("input").style.height = `${$("input").scrollHeight}px`;
}

async function attach(files) {
  if ($("attach").hidden) return complain(new Error("This model does not take images."));
  $("notice").textContent = "";
  for (const file of files) await readImage(file).then(url => attached.push(url), complain);
  drawControls();
}

async function showModels() {
  try {
    models = await listModels();
    $("login").hidden = true;
    $("notice").textContent = models.length ? "" : "No chat model is stored yet. Download one with “troika pull”.";
    $("model").replaceChildren(...models.map(model => new Option(model.id, model.id)));
    drawControls();
  } catch (error) {
    complain(error);
  }
}

$("compose").onsubmit = event => {
  event.preventDefault();
  if (runs.has(current.id) || !($("input").value.trim() || attached.length) || refusesImages(attached)) return;
  ask($("input").value, attached.splice(0));
  $("input").value = "";
  fitInput();
};
$("input").oninput = fitInput;
$("input").onkeydown = event => {
  // A phone's keyboard has no Shift+Enter, so there Enter starts a line.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  $("compose").requestSubmit();
};
$("stop").onclick = () => runs.get(current.id).abort();
$("new").onclick = () => visit(newChat());
$("menu").onclick = $("shade").onclick = () => document.body.classList.toggle("with-menu");
$("model").onchange = () => {
  current.model = $("model").value;
  rememberChoices();
};
$("login").onsubmit = async event => {
  event.preventDefault();
  useKey($("key").value);
  await showModels();
  open(current);
};

$("attach").onclick = () => $("files").click();
$("files").onchange = () => {
  attach([...$("files").files]);
  $("files").value = "";
};
$("input").onpaste = ({clipboardData}) => {
  // Office programs offer a picture of the text beside the text.
  if (clipboardData.files.length && !clipboardData.getData("text/plain")) attach([...clipboardData.files]);
};
document.ondragover = document.ondrop = event => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  if (event.type === "drop") attach([...event.dataTransfer.files]);
};

const settingsFields = [...$("settings").querySelectorAll("[name]")];
$("open-settings").onclick = () => {
  for (const field of settingsFields) field.value = current.settings[field.name] ?? "";
  $("settings").showModal();
};
$("settings").onclose = () => {
  const filled = settingsFields.filter(field => field.value.trim() && field.validity.valid);
  const valueOf = field => field.type === "number" ? field.valueAsNumber : field.value;
  current.settings = Object.fromEntries(filled.map(field => [field.name, valueOf(field)]));
  rememberChoices();
};

// The view stays at the end as a reply grows, until the user scrolls up.
let lastTop = 0;
$("scroller").onscroll = () => {
  const {scrollTop, scrollHeight, clientHeight} = $("scroller");
  followsEnd = scrollHeight - scrollTop - clientHeight < 24 || (followsEnd && scrollTop >= lastTop);
  lastTop = scrollTop;
};
const follower = new ResizeObserver(() => {
  if (followsEnd) $("scroller").scrollTop = $("scroller").scrollHeight;
});
for (const id of ["log", "scroller"]) follower.observe($(id));

watchChats((id, chat) => {
  if (!chat) return forget(id);
  if (runs.has(id)) return;
  chats.set(id, chat);
  if (id === current.id) open(chat); else drawList();
});

current = newChat();
for (const chat of await loadChats().catch(error => complain(error) ?? [])) chats.set(chat.id, chat);
open(chats.get(location.hash.slice(1)) ?? current);
showModels();
