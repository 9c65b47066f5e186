// Requests to the server. Paths are relative, so the page also works under a proxy's prefix.

export const useKey = key => sessionStorage.setItem("key", key);

// A failure has the server's message, and its `status`.
async function call(path, body, signal) {
  const key = sessionStorage.getItem("key");
  const headers = {"Content-Type": "application/json", ...key && {Authorization: `Bearer ${key}`}};
  let response;
  try {
    response = await fetch(path, {method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body), signal});
  } catch (error) {
    throw signal?.aborted ? error : new Error("The server cannot be reached.");
  }
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({})); // a proxy's errors are not JSON
  const message = reply.error?.message ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), {status: response.status});
}

export async function listModels() {
  return (await (await call("v1/models")).json()).data.filter(model => model.meta.generates);
}

// The HTML that md4c makes of a text, as a document that loads and runs nothing.
export function parseMarkdown(text) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest(), key = sessionStorage.getItem("key");
    request.open("POST", "page/markdown");
    request.responseType = "document";
    if (key) request.setRequestHeader("Authorization", `Bearer ${key}`);
    request.onloadend = () => request.status === 200 && request.response ? resolve(request.response) : reject();
    request.send(JSON.stringify({text}));
  });
}

export async function* streamChat(body, signal) {
  const response = await call("v1/chat/completions", {...body, stream: true}, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; !(part = await reader.read()).done;) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter(one => one.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice(6));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error("The connection was lost.");
}
