// Small helpers for the document. Text enters it only as text nodes: the page's policy forbids HTML from strings.

export const $ = id => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export const fromTemplate = id => $(id).content.firstElementChild.cloneNode(true);

export const picture = src => Object.assign(element("img"), {src, alt: "An attached image"});

// navigator.clipboard needs TLS or loopback, which a board on the home network has not.
export function copyOnClick(button, getText) {
  button.onclick = () => {
    addEventListener("copy", event => {
      event.clipboardData.setData("text/plain", getText());
      event.preventDefault();
    }, {once: true});
    const field = document.body.appendChild(element("textarea", "", " ")); // Safari copies only with a selection
    field.select();
    button.textContent = document.execCommand("copy") ? "Copied" : "Cannot copy";
    field.remove();
    button.focus();
    setTimeout(() => button.textContent = "Copy", 1500);
  };
}
