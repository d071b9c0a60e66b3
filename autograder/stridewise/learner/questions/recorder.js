// question.js keeps each answer in the tab until a kernel has written it down. One that was given
// while no kernel ran is therefore counted when the next question is asked.

const KEY = "stridewise-answers";
const waiting = () => JSON.parse(sessionStorage.getItem(KEY) ?? "{}");

function initialize({ model }) {
  const send = () => Object.keys(waiting()).length && model.send(waiting());
  model.on("msg:custom", (recorded) => {
    const left = Object.entries(waiting()).filter(([id, right]) => recorded[id] !== right);
    sessionStorage.setItem(KEY, JSON.stringify(Object.fromEntries(left)));
  });
  window.addEventListener(KEY, send);
  send();
  return () => window.removeEventListener(KEY, send);
}

export default { initialize };
