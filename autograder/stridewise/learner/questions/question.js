// Turns each folded question of page.py into a form. STYLE is question.css.

const WAITING = "stridewise-answers";
const NUMBER = String.raw`-?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|\binf)|\bnan|\btrue|\bfalse`;
const WORDS = { inf: Infinity, "-inf": -Infinity, nan: NaN, true: 1, false: 0 };

function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const marked = (text) => text.split("`").map((each, i) => (i % 2 ? make("code", {}, each) : each));
const numbersIn = (text) =>
  (text.match(new RegExp(NUMBER, "g")) ?? []).map((each) => WORDS[each] ?? Number(each));

function worked(text) {
  const steps = [
    [/(\d+) *(\*\*|\^) *(\d+)/, (a, _, b) => a ** b],
    [/([\d.]+) *([*×·x/]) *([\d.]+)/, (a, sign, b) => (sign === "/" ? a / b : a * b)],
    [/([\d.]+) *(\+|- ) *([\d.]+)/, (a, sign, b) => (sign === "+" ? +a + +b : a - b)],
  ];
  for (const [pattern, work] of steps) {
    while (pattern.test(text)) text = text.replace(pattern, (_, ...found) => work(...found));
  }
  return text;
}

// "1,536" may be one number or two, and "2×3" a shape or a product. Any reading may be the right one.
function readings(typed) {
  const text = typed.toLowerCase().replaceAll("−", "-").replace(/[a-z]{3,}\d+/g, "").split("=").at(-1);
  const joined = text.replace(/(\d)[,_ ](?=\d{3}\b)/g, "$1");
  const others = [joined, text.replace(/(\d),(\d)/g, "$1.$2"), text.replace(/(\d)_(?=\d)/g, "$1")];
  return [text, ...others].flatMap((each) => [each, worked(each)]).map(numbersIn);
}

function isRight(part, given) {
  if (part.options.length) return given === part.answer;
  const wanted = numbersIn(part.numbers.join(" "));
  const slack = (number) => (Number.isFinite(number) && number % 1 ? 0.005 * Math.abs(number) : 0);
  const same = (number, i) => Object.is(number, wanted[i]) || Math.abs(number - wanted[i]) <= slack(wanted[i]);
  return readings(given).some((read) => read.length === wanted.length && read.every(same));
}

function field(part, name) {
  const result = make("span", { className: "sw-result" });
  const label = make("span", { className: "sw-label" }, ...marked(part.label));
  const inputs = part.options.length
    ? part.options.map((value) => make("input", { type: "radio", name, value }))
    : [make("input", { type: "text", autocomplete: "off", spellcheck: false })];
  const controls = inputs.map((input, i) =>
    part.options.length ? make("label", {}, input, make("span", {}, ...marked(part.options[i]))) : input,
  );
  const node = make("div", { className: "sw-part" }, label, make("span", { className: "sw-given" }, ...controls, result));
  const described = part.options.length ? Object.assign(node, { role: "radiogroup" }) : inputs[0];
  described.ariaLabel = label.textContent || "Your answer";
  const given = () => inputs.find((input) => input.checked || input.type === "text")?.value.trim() ?? "";
  const isLegible = () => part.options.length || /\(\s*\)|\[\s*\]/.test(given()) || readings(given())[0].length;
  return {
    node,
    focus: () => inputs[0].focus(),
    lack: () => (given() && isLegible() ? "" : part.options.length ? "Choose one" : "Type the numbers"),
    close(isJudged) {
      const right = isJudged && isRight(part, given());
      inputs.forEach((input) => (input.disabled = true));
      result.classList.add(right ? "sw-right" : isJudged ? "sw-wrong" : "sw-skipped");
      result.append(...marked(right ? "✓" : `${isJudged ? "✗ " : ""}Answer: ${part.answer}`));
      return right;
    },
  };
}

function remember(id, right) {
  try {
    const waiting = JSON.parse(sessionStorage.getItem(WAITING) ?? "{}");
    sessionStorage.setItem(WAITING, JSON.stringify({ ...waiting, [id]: right }));
    window.dispatchEvent(new Event(WAITING));
  } catch {
    // A sandboxed frame has no storage, and no recorder either.
  }
}

function enliven(root) {
  const { id, explanation, parts } = JSON.parse(root.dataset.question);
  const fields = parts.map((part, i) => field(part, `part-${i}`));
  const shown = Object.assign(root.querySelector(".sw-shown"), { hidden: true });
  const status = make("span", { className: "sw-status", role: "status", tabIndex: -1 });
  const buttons = [
    make("button", { type: "button", className: "sw-check", onclick: check }, "Check"),
    make("button", { type: "button", onclick: () => reveal(false) }, "Skip"),
  ];
  const form = make("form", { onsubmit: (event) => event.preventDefault() }, ...fields.map((each) => each.node));
  const actions = make("div", { className: "sw-actions" }, ...buttons, status);

  function unfold(open) {
    const page = root.closest(".jp-Notebook") ?? document;
    page.querySelectorAll(`.${explanation}`).forEach((details) => (details.open = open));
  }

  function check() {
    const lacking = fields.find((each) => each.lack());
    if (!lacking) return reveal(true);
    status.textContent = `${lacking.lack()}, or skip.`;
    lacking.focus();
  }

  function reveal(isJudged) {
    const right = fields.filter((each) => each.close(isJudged)).length;
    const isPerfect = right === fields.length;
    const miss = right ? `Not quite: ${right} of ${fields.length} right.` : "Not right.";
    status.textContent = !isJudged ? "Skipped." : isPerfect ? "Right." : miss;
    root.dataset.outcome = !isJudged ? "skipped" : isPerfect ? "right" : "wrong";
    status.focus({ preventScroll: true });
    buttons.forEach((button) => button.remove());
    shown.hidden = false;
    unfold(true);
    if (isJudged) remember(id, isPerfect);
  }

  // JupyterLab would take letters, digits and arrows for its own shortcuts. It keeps Ctrl+S, Escape,
  // and every key once the question is answered.
  root.addEventListener("keydown", (event) => {
    if (root.dataset.outcome || event.ctrlKey || event.metaKey || event.key === "Escape") return;
    event.stopPropagation();
    if (event.key !== "Enter" || event.target.matches("button")) return;
    event.preventDefault();
    check();
  });
  root.classList.add("sw-live");
  root.replaceChildren(form, actions, shown);
  unfold(false);
}

if (!document.getElementById("sw-question-style")) {
  document.head.append(make("style", { id: "sw-question-style" }, STYLE));
}
// JupyterLab may run this before the output is in the page, as it does for a cell out of sight.
const enlivenAll = () => document.querySelectorAll(".sw-question[data-question]:not(.sw-live)").forEach(enliven);
window.stridewiseQuestions ??= new MutationObserver(enlivenAll);
window.stridewiseQuestions.observe(document.body, { childList: true, subtree: true });
enlivenAll();
