// Asks the server for the reply to a chat's last question.

import {streamChat} from "./api.js";

function question({question: text, images}) {
  const parts = [...images.map(url => ({type: "image_url", image_url: {url}})), {type: "text", text}];
  return {role: "user", content: images.length ? parts : text};
}

const answer = ({content, reasoning}) => ({role: "assistant", content, ...reasoning && {reasoning_content: reasoning}});

// A question that got no answer is left out, since it may be what the server refused.
function request({model, settings: {system, ...sampling}, turns}) {
  const history = turns.slice(0, -1).filter(turn => turn.content).flatMap(turn => [question(turn), answer(turn)]);
  const messages = [...system ? [{role: "system", content: system}] : [], ...history, question(turns.at(-1))];
  return {...sampling, model, messages};
}

// Fills in the last turn, and calls `changed` as it grows. Returns the failure, if there was one.
export async function generate(chat, signal, changed) {
  const turn = chat.turns.at(-1);
  try {
    for await (const {choices, timings} of streamChat(request(chat), signal)) {
      const {delta, finish_reason} = choices?.[0] ?? {};
      turn.reasoning += delta?.reasoning_content ?? "";
      turn.content += delta?.content ?? "";
      turn.finish = finish_reason ?? turn.finish;
      turn.timings = timings ?? turn.timings;
      changed();
    }
  } catch (error) {
    if (signal.aborted) {
      turn.finish = "stopped";
      return;
    }
    turn.error = error.message;
    return error;
  }
}
