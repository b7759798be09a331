// Loads the data, from the server of `agent-evals view` or from the report's own file.
const isServed = !data.answers;
const stored = new Map(Object.entries(data.answers ?? {}).map(([key, answer]) => [JSON.stringify(JSON.parse(key)), answer]));
const inFile = (...question) => stored.get(JSON.stringify(question)) ?? null;
const withPrompts = (trial) => ({...trial, prompts: trial.prompts.map((place) => data.prompts[place])});

// These two must match `texts_in` and `has_word` in data.py.
function textsIn(shown) {
  if (typeof shown === "string") return [shown];
  return Object.entries(shown ?? {}).flatMap(([key, value]) => data.unsearched.includes(key) ? [] : textsIn(value));
}

function hasWord(text, word) {
  return /^[a-z0-9]{1,2}$/.test(word) ? RegExp(`(?<![a-z0-9])${word}(?![a-z0-9])`).test(text) : text.includes(word);
}

const FROM_FILE = {
  rows: (key) => ({rows: inFile("rows", key), has_more: false}),
  failures: () => [],
  case: (key, id) => inFile("cases", key).find(([each]) => each === id)?.[1].map(withPrompts) ?? [],
  search(key, query) {
    const words = query.toLowerCase().split(/\s+/), tags = new Map(inFile("rows", key).map((row) => [row.id, row.tag]));
    const shows = (id, trial) => {
      const text = textsIn([id, tags.get(id), withPrompts(trial)]).join("\n").toLowerCase();
      return words.every((word) => hasWord(text, word));
    };
    return inFile("cases", key).filter(([id, trials]) => trials.some((trial) => shows(id, trial))).map(([id]) => id);
  },
};

async function ask(name, ...args) {
  if (isServed) return post({name, args});
  return FROM_FILE[name] ? FROM_FILE[name](...args) : inFile(name, ...args);
}

const LARGE = 2000; // trials; a larger run is shown before all of it has come
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

function mean(values) {
  const known = values.filter((value) => value !== null);
  return known.length ? known.reduce((sum, value) => sum + value) / known.length : null;
}

// Combines the rows of a case's trials into one row of the table.
function caseOf(trials) {
  const having = (verdict) => trials.filter((trial) => trial.verdict === verdict);
  const passed = having("pass").length, worst = having("fail")[0] ?? having("unscored")[0] ?? trials[0];
  const amounts = Object.keys(AMOUNTS).map((name) => [name, mean(trials.map((trial) => trial[name]))]);
  const due = Math.max(...trials.map((trial) => trial.due));
  return {
    ...worst, ...Object.fromEntries(amounts), trials, passed,
    index: Math.min(...trials.map((trial) => trial.index)),
    unrun: due - trials.length,
    verdict: worst.verdict === "pass" && trials.length < due ? "unscored" : worst.verdict,
    isFlaky: passed > 0 && having("fail").length > 0,
    cause: trials.flatMap((trial) => trial.cause),
    node: trials.flatMap((trial) => trial.node ?? []),
    lesson: trials.flatMap((trial) => trial.lesson),
  };
}

// A run, as far as it has been read. `version` counts its changes.
class Run {
  version = 0;
  onchange = () => {};
  urgent = null; // a request for what is on screen, which reading the rest must not slow down

  constructor(key, against = "") {
    Object.assign(this, {key, against});
  }

  async open() {
    const about = await ask("run", this.key);
    if (!about) throw new Error(`There is no run ${this.key}.`);
    Object.assign(this, {about, cases: new Map(), next: 0, hasMore: true, comparison: null, moved: new Map()});
    this.lessons = new Map([...this.knownLessons ?? [], ...about.has_lessons ? await ask("lessons", this.key) : []]);
    if (isServed && about.trials > LARGE) {
      this.add(await ask("failures", this.key));
      pause(500).then(() => this.urgent).then(() => this.compare()).then(() => this.onchange(), showError);
    } else {
      await Promise.all([this.readMore(), this.compare()]);
    }
    return this;
  }

  async compare() {
    const found = this.comparison = this.about.summary && await ask("comparison", this.key, this.against);
    this.moved = new Map(["broken", "fixed"].flatMap((how) => found?.[how].map((id) => [id, how]) ?? []));
    this.version++;
  }

  add(rows) {
    for (const [id, added] of groupBy(rows, (row) => row.id)) {
      const latest = new Map([...this.cases.get(id)?.trials ?? [], ...added].map((row) => [row.trial, row]));
      this.cases.set(id, caseOf([...latest.values()].sort((a, b) => a.trial - b.trial)));
    }
    this.version++;
  }

  async readMore() {
    const part = await ask("rows", this.key, this.next, this.about.stamp, this.against);
    if (!part) return this.open();
    if (part.rows.length || part.has_more !== this.hasMore) this.add(part.rows);
    Object.assign(this, {next: part.next, hasMore: part.has_more});
  }

  // Reads the remaining rows and polls for new ones, for as long as the page is shown.
  async follow(page) {
    while (isServed && page.isConnected) {
      await this.urgent;
      const version = this.version;
      await this.readMore();
      if (this.version !== version) this.onchange();
      if (!this.hasMore) await pause(1000);
    }
  }

  get trialsRead() {
    return [...this.cases.values()].reduce((sum, each) => sum + each.trials.length, 0);
  }
}
