// Routing. The URL's fragment holds all the state: #run=...&case=...&tag=...
const address = () => ({...data.start, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1)))});

// Returns the address with these changes. An empty value removes its key.
function href(changes, base = address()) {
  const kept = Object.entries({...base, ...changes}).filter(([key, value]) => value && value !== data.start?.[key]);
  return `#${new URLSearchParams(kept)}`;
}

const go = (changes) => { location.hash = href(changes); };
const link = (changes, ...children) => h("a", {href: href(changes)}, children);
const pageLink = (target, ...children) => h("a", {href: href(target, {})}, children);

function tabs(key, current, options) {
  return h("nav.tabs", options.map(([value, label, changes = {}]) =>
    h("a.tab", label, {id: `${key}-${value}`, href: href({[key]: value, ...changes}), ariaCurrent: value === current ? "true" : null})));
}

async function reviewPage(wanted) {
  const run = wanted.review.split("/").slice(0, -1).join("/") || ".";
  return h("div", h("h1.text", wanted.review), reviewSummary(await ask("review", wanted.review), (item) => pageLink({run, case: item.case_id}, item.case_id)));
}

// Shows the page that the address names.
const PAGES = {production: productionPage, review: reviewPage, loop: loopPage, experiment: experimentPage, run: runPage};
const KEYS = {j: "next", k: "previous", escape: "close"};
const errorLine = h("p.card.bad.text", {role: "alert", hidden: true});
let current = {};

const showError = (error) => refill(errorLine, withCode(error.message), {hidden: false});
const usualTitle = document.title;

function updatePage() {
  const wanted = address(), place = isServed && Object.keys(PAGES).map((kind) => wanted[kind]).find(Boolean);
  document.title = visible([wanted.case, place, usualTitle].filter(Boolean).join(" · "));
  current.page?.update?.();
}

const places = new Map(); // by address: how far down the reader was when they left it, and on which element

async function showPage(event) {
  const wanted = address(), kind = Object.keys(PAGES).find((name) => wanted[name]);
  const key = JSON.stringify([kind, wanted[kind], wanted.against, wanted.variant, wanted.days]);
  if (key === current.key) return updatePage();
  if (event) places.set(event.oldURL, [scrollY, document.activeElement.id]);
  const mine = current = {key}, frame = [isServed && kind && h("nav.top", pageLink({}, "← All suites")), errorLine];
  errorLine.hidden = true;
  try {
    mine.page = await (PAGES[kind] ?? homePage)(wanted);
  } catch (error) {
    showError(error);
  }
  if (current !== mine) return;
  const [top, focused] = places.get(location.href) ?? [0, document.activeElement.id];
  refill(main, frame, mine.page);
  scrollTo(0, 0);
  updatePage();
  if (top) scrollTo(0, top);
  mine.page?.start?.();
  if (focused && !wanted.case) document.getElementById(focused)?.focus({preventScroll: top > 0});
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, select") || document.querySelector(":popover-open");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    event.preventDefault();
    const search = document.getElementById("search");
    if (search?.closest("[hidden]")) {
      history.pushState(null, "", href({tab: "cases"}));
      updatePage();
    }
    search?.focus();
  } else if (KEYS[event.key.toLowerCase()] && address().case) {
    document.getElementById(KEYS[event.key.toLowerCase()])?.click();
  }
});
history.scrollRestoration = "manual"; // the browser would scroll before the page has changed
addEventListener("hashchange", showPage);
showPage();
