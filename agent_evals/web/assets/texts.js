// Long lists and texts, with their marks, and what the agent wrote as it would be read.
const SHORT = 500; // characters shown of a long text until it is expanded
const LONG_LIST = {from: 100, head: 8, tail: 5, marked: 20, atOnce: 200};

// Builds the start and end of a long list, and what lies around its weightiest items. Buttons show the rest.
function shortened(items, build, weightOf, noun, tag = "div") {
  const built = (from, to) => items.slice(from, to).map((item, place) => build(item, from + place));
  if (items.length <= LONG_LIST.from) return built(0, items.length);
  const gap = (from, to) => {
    const reveal = () => {
      const end = Math.min(from + LONG_LIST.atOnce, to), shown = built(from, end);
      node.replaceWith(...shown, gap(end, to));
      fill(shown[0], {tabIndex: -1}).focus({preventScroll: true});
    };
    const node = from < to ? h(`${tag}.gap`, h("button.tab", `Show more (${count(to - from, noun)} hidden here)`, {onclick: reveal})) : "";
    return node;
  };
  const weighty = items.map((item, place) => [weightOf(item), place]).filter(([weight]) => weight).sort((a, b) => b[0] - a[0]);
  const around = weighty.slice(0, LONG_LIST.marked).map(([, place]) => [place - 2, place + 3]).sort((a, b) => a[0] - b[0]);
  let done = 0;
  return [[0, LONG_LIST.head], ...around, [items.length - LONG_LIST.tail, items.length]].map(([from, to]) => {
    const start = Math.max(from, done);
    return [gap(done, start), built(start, done = Math.max(to, done))];
  });
}

// A mark is [start, end, isWrong, title], counted in code points as Python does. One may lie inside another.
const inOrder = (marks = []) => marks.toSorted((a, b) => a[0] - b[0] || b[1] - a[1]);

function marked(letters, marks, from, to) {
  const own = marks.filter(([start, end]) => start < to && end > from), parts = [];
  for (const [place, [start, end, isWrong, title]] of own.entries()) {
    const [first, last] = [Math.max(start, from), Math.min(end, to)];
    if (first >= last) continue;
    parts.push(letters.slice(from, first).join(""), h(isWrong ? "mark" : "span.supported", marked(letters, own.slice(place + 1), first, last), {title}));
    from = last;
  }
  return [parts, letters.slice(from, to).join("")];
}

// Shortens a long text, but keeps every part that is marked wrong.
function longText(spec, text, unordered) {
  const letters = [...text], marks = inOrder(unordered), all = () => marked(letters, marks, 0, letters.length);
  if (letters.length < 2 * SHORT) return h(spec, all());
  const showAll = () => {
    refill(node, all(), {tabIndex: -1});
    node.focus({preventScroll: true});
  };
  let done = 0;
  const kept = [[0, SHORT], ...marks.filter(([, , isWrong]) => isWrong)].map(([start, end]) =>
    end > done && [start > done && " … ", marked(letters, marks, Math.max(start, done), done = end)]);
  const node = h(spec, kept, done < letters.length && " …", " ", h("button.link", `Show all ${whole(letters.length)} characters`, {onclick: showAll}));
  return node;
}

// What a metric found in a sentence, with the source or the calls that it was held against.
function remarkView({label, text, sources, calls, more_calls}) {
  return h("div.remark", h("p.text", h("b.bad", label), " ", text),
    sources.map((source) => h("blockquote", h("small.text", source.label), h("div.text", source.text))),
    more_calls > 0 && h("p.muted", `After ${count(more_calls, "earlier call")}:`),
    calls && (calls.length ? calls.map((call) => h("blockquote", h("small", call.who), h("div", callView(call)))) : h("blockquote", "It made no such call.")));
}

const withRemarks = (node, remarks) => remarks.length ? h("div.remarked", node, h("aside", remarks.map(remarkView))) : node;

// Links and images become text, so that nothing is loaded and no address is hidden.
const ELEMENTS = {
  a: "span.cited", img: "span.image", address: "small.address", pre: "pre.text",
  ...Object.fromEntries([1, 2, 3, 4, 5, 6].map((level) => [`h${level}`, `p.title.level${level}`])),
};

// Draws the tree that markdown_tree.py makes. A remark stands beside the paragraph or table that it is about.
function rendered(step, remarks) {
  const letters = [...step.text], marks = inOrder(step.marks), waiting = [...remarks];
  const draw = (node) => {
    if (!node.tag) return Array.isArray(node) ? marked(letters, marks, ...node) : node;
    const isHeading = /^h\d/.test(node.tag);
    let drawn = h(ELEMENTS[node.tag] ?? node.tag, node.children.map(draw), isHeading && {role: "heading", ariaLevel: 4}, "first" in node && {start: node.first});
    if (node.tag === "table") drawn = h("div.scroll", drawn, {tabIndex: 0});
    const takesRemarks = isHeading || ["p", "pre", "table"].includes(node.tag);
    return takesRemarks ? withRemarks(drawn, waiting.splice(0, waiting.findLastIndex(({at}) => at < node.end) + 1)) : drawn;
  };
  return h("div.rendered", step.blocks.map(draw), withRemarks(h("div"), waiting));
}

// A reply or a document. One that has Markdown can also be read as it was written.
function writtenView(step) {
  const remarks = (step.remarks ?? []).toSorted((a, b) => a.at - b.at);
  const asWritten = () => withRemarks(longText(`div.text.${step.who === "model" ? "muted" : ""}`, step.text, step.marks), remarks);
  if (!step.blocks) return asWritten();
  const body = h("div", rendered(step, remarks));
  const toggle = h("button.link.as-written", "Show as written", {onclick: () => {
    const isRendered = body.querySelector(".rendered");
    refill(body, isRendered ? asWritten() : rendered(step, remarks));
    refill(toggle, isRendered ? "Show rendered" : "Show as written");
  }});
  return [body, toggle];
}
