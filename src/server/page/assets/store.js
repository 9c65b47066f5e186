// Chats in the browser's IndexedDB, which has room for images. One is {id, updated, model, settings, turns}, and a turn
// is {question, images, model, content, reasoning, timings, finish, error}.

const settled = request => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

const opening = indexedDB.open("troika", 1);
opening.onupgradeneeded = () => opening.result.createObjectStore("chats", {keyPath: "id"});
const database = settled(opening), otherTabs = new BroadcastChannel("chats");

const readable = async () => (await database).transaction("chats").objectStore("chats");

export const loadChats = async () => settled((await readable()).getAll());

// A full disk shows only when the transaction ends.
async function change(id, action) {
  const transaction = (await database).transaction("chats", "readwrite");
  action(transaction.objectStore("chats"));
  transaction.commit();
  await new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
  otherTabs.postMessage(id);
}

export const saveChat = chat => change(chat.id, chats => chats.put(chat));
export const deleteChat = id => change(id, chats => chats.delete(id));

// Tells of each chat that another tab saves, or with `undefined` deletes.
export function watchChats(listener) {
  otherTabs.onmessage = async ({data: id}) => listener(id, await settled((await readable()).get(id)));
}
