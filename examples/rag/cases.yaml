- {id: opening, input: "When does the pool open on weekdays?", expected: {contexts: The pool opens at 06:00}}
- {id: ticket, input: "How much is a single ticket?", expected: {contexts: A single ticket costs 6 euros}}
- {id: sauna, input: "Which day is the sauna closed?", expected: {contexts: closed on Mondays}}
- {id: lessons, input: "Are there lessons for adults?", expected: {contexts: run on Tuesday evenings}}
- {id: cancel, input: "How much notice ends a membership?", expected: {contexts: one month of notice}}
# The handbook says nothing of this, and the stand-in invents an answer.
- {id: parking, input: "Is there parking?"}
