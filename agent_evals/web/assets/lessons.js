// The lessons that a trial and each of its steps got. A trace has their ids, and its run their texts.
const OPEN_LESSONS = 3; // a step's list is folded if it is longer
const LESSON_START = 200; // the characters of a lesson that a step shows

// Returns a case's trials. Each of them, and each step that got lessons, is given `lessonTexts`.
async function trialsOf(key, id, against, known) {
  const trials = await ask("case", key, id, against);
  const taught = trials.flatMap((trial) => [trial, ...trial.turns.flatMap((turn) => turn.steps)]).filter((each) => each.lessons?.length);
  const lessonTexts = known ?? new Map(taught.length ? await ask("lessons", key) : []);
  for (const each of taught) each.lessonTexts = lessonTexts;
  return trials;
}

function stepLessons({lessons, lessonTexts}) {
  const start = (letters) => letters.slice(0, LESSON_START).join("") + (letters.length > LESSON_START ? " …" : "");
  const item = (id) => h("li.text", start([...lessonTexts?.get(id) ?? id]));
  const list = region("ul"), show = () => list.show(null, () => lessons.map(item)), isOpen = lessons.length <= OPEN_LESSONS;
  if (isOpen) show();
  return h("details.taught", {open: isOpen, ontoggle: show}, h("summary", `Given ${count(lessons.length, "lesson")}`), list);
}
