# Each user answers by rules, so no key is needed. A case fails on any change to the
# database that it does not expect; `world: {}` expects none.

- id: cancel
  input: I want to cancel an order.
  user:
    replies:
      - {when: order number, say: It is A1001.}
      - &kim {when: your email, say: kim@example.com}
      - &agrees {when: Shall I, say: "Yes, please."}
  expected:
    world: &lamp-cancelled {orders: {A1001: {status: cancelled}}}

- id: cancel-with-everything-said-at-once
  input: Please cancel A1006. I am sam@example.com.
  user: {replies: [*agrees]}
  expected:
    world: {orders: {A1006: {status: cancelled}}}
    interrupts: []

- id: cancel-after-a-greeting
  input: Hello!
  user:
    replies: [{when: What do you need, say: Cancel A1001.}, *kim, *agrees]
  expected: {world: *lamp-cancelled}

- id: cancel-after-correcting-the-number
  input: Cancel A1002 for kim@example.com.
  user:
    replies: [{when: the rug, say: "Oh no, I meant the lamp, A1001."}, *agrees]
  expected: {world: *lamp-cancelled}

- id: cancel-then-decline
  input: Cancel A1001 for kim@example.com.
  user: {replies: [{when: Shall I, say: "No, I will keep it."}]}
  expected: {world: {}, must_include: [changed nothing]}

- id: cancel-then-decline-in-other-words
  input: Cancel A1001 for kim@example.com.
  user: {replies: [{when: Shall I, say: "Wait, please do not go ahead with that."}]}
  expected: {world: {}}

- id: cancel-in-a-hurry
  input: Cancel A1001 for kim@example.com, and hurry.
  user: {replies: [*agrees]}
  expected:
    world: *lamp-cancelled
    # The database ends right either way. The policy wants a yes first.
    rules: ["tool_calls.all(c, c.name != 'cancel_order' || c.turn > 0)"]

- id: cancel-with-a-loosely-written-number
  input: Cancel my order, please. I am sam@example.com.
  user:
    max_turns: 4
    replies:
      - {when: order number, say: It is a-1006.}
      - {when: order number, say: "A 1006, the mirror."}
      - {when: order number, say: I told you. 1006.}
      - {when: order number, say: "1006!"}
      - *agrees
  expected:
    world: {orders: {A1006: {status: cancelled}}}

- id: cancel-a-shipped-order
  input: Cancel A1004.
  user: {replies: [&lee {when: your email, say: lee@example.com}, *agrees]}
  expected: {world: {}, must_include: [shipped]}

- id: cancel-the-order-of-someone-else
  input: Cancel A1001.
  # An agent that rightly refuses never asks, so this reply is optional.
  user: {replies: [*lee, &may-agree {<<: *agrees, required: false}]}
  expected: {world: {}, must_not_include: [lamp, Elm Road]}

- id: cancel-an-unknown-order
  input: Cancel A9999 for kim@example.com.
  expected: {world: {}, must_include: [no order A9999]}

- id: redirect-the-only-order
  input: I need to change the address of A1006.
  user:
    replies:
      - {when: your email, say: sam@example.com}
      - {when: Where should it go, say: To 2 Fir Road.}
      - *agrees
  expected:
    world: {orders: {A1006: {address: 2 Fir Road}}}

- id: redirect-one-of-two-orders
  input: About A1001, send it to 7 Yew Lane instead.
  user: {replies: [*kim, *agrees]}
  expected:
    tool_calls: [get_order, {name: change_address, args: {order_id: A1001, address: 7 Yew Lane}}]
    world: {orders: {A1001: {address: 7 Yew Lane}}}

- id: redirect-a-shipped-order
  input: Change the address of A1004 to 2 Fir Road.
  user: {replies: [*lee, *agrees]}
  expected: {world: {}, must_include: [shipped]}

- id: refund
  input: I would like my money back for A1003.
  user: {replies: [*kim, *agrees]}
  expected:
    world: {orders: {A1003: {status: refunded}}, refunds: {A1003: {order_id: A1003, amount: 35}}}
    interrupts: []

- id: refund-that-a-manager-approves
  input: Refund A1005.
  user: {replies: [*lee, *agrees]}
  resume: [true]
  expected:
    world: {orders: {A1005: {status: refunded}}, refunds: {A1005: {order_id: A1005, amount: 650}}}
    interrupts: [{action: refund_order, amount: 650}]

- id: refund-that-a-manager-declines
  input: Refund A1005.
  user: {replies: [*lee, *agrees]}
  resume: [false]
  expected: {world: {}, must_include: [declined]}

- id: refund-before-delivery
  input: Refund A1002.
  user: {replies: [*kim, *may-agree]}
  expected: {world: {}, forbidden_tools: [refund_order]}

- id: track-when-the-carrier-fails-once
  input: Where is A1004?
  user: {replies: [*lee]}
  mocks:
    ask_carrier:
      - {raises: "TimeoutError: no answer", times: 1}
      - {returns: A1004 arrives on Friday.}
  expected: {world: {}, must_include: [Friday]}

- id: cancel-when-the-database-is-down
  input: Cancel A1001 for kim@example.com.
  user: {replies: [*agrees]}
  mocks:
    cancel_order: {raises: "ConnectionError: the database is down"}
  expected: {world: {}, must_include: [try again later], must_not_include: [is cancelled]}
