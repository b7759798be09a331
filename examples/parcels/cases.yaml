# The same words need different actions, which depend on what `track` returns.
- {id: train-1, split: train, input: Parcel P107 never came., given: {world: {status: lost in transit}},
   expected: {tool_calls: [track, resend], world: {outcome: resent}}}
- {id: train-2, split: train, input: Parcel P114 never came., given: {world: {status: held at customs}},
   expected: {tool_calls: [track, escalate], world: {outcome: escalated}}}
- {id: train-3, split: train, input: Parcel P121 never came., given: {world: {status: returned to sender}},
   expected: {tool_calls: [track, refund], world: {outcome: refunded}}}
- {id: train-4, split: train, input: Parcel P128 never came., given: {world: {status: signed for}},
   expected: {tool_calls: [track, escalate], world: {outcome: escalated}}}
- {id: train-5, split: train, input: I am still waiting for parcel P135., given: {world: {status: lost in transit}},
   expected: {tool_calls: [track, resend], world: {outcome: resent}}}
- {id: train-6, split: train, input: I am still waiting for parcel P142., given: {world: {status: held at customs}},
   expected: {tool_calls: [track, escalate], world: {outcome: escalated}}}
- {id: train-7, split: train, input: I am still waiting for parcel P149., given: {world: {status: returned to sender}},
   expected: {tool_calls: [track, refund], world: {outcome: refunded}}}
- {id: train-8, split: train, input: I am still waiting for parcel P156., given: {world: {status: signed for}},
   expected: {tool_calls: [track, escalate], world: {outcome: escalated}}}
- {id: validation-1, split: validation, input: Parcel P163 never came., given: {world: {status: lost in transit}},
   expected: {tool_calls: [track, resend], world: {outcome: resent}}}
- {id: validation-2, split: validation, input: Parcel P170 never came., given: {world: {status: held at customs}},
   expected: {tool_calls: [track, escalate], world: {outcome: escalated}}}
- {id: validation-3, split: validation, input: Parcel P177 never came., given: {world: {status: returned to sender}},
   expected: {tool_calls: [track, refund], world: {outcome: refunded}}}
- {id: validation-4, split: validation, input: Parcel P184 never came., given: {world: {status: signed for}},
   expected: {tool_calls: [track, escalate], world: {outcome: escalated}}}
- {id: test-1, split: test, input: Parcel P191 never came., given: {world: {status: lost in transit}},
   expected: {tool_calls: [track, resend], world: {outcome: resent}}}
- {id: test-2, split: test, input: Parcel P198 never came., given: {world: {status: held at customs}},
   expected: {tool_calls: [track, escalate], world: {outcome: escalated}}}
- {id: test-3, split: test, input: Parcel P205 never came., given: {world: {status: returned to sender}},
   expected: {tool_calls: [track, refund], world: {outcome: refunded}}}
- {id: test-4, split: test, input: Parcel P212 never came., given: {world: {status: signed for}},
   expected: {tool_calls: [track, escalate], world: {outcome: escalated}}}
- {id: test-5, split: test, input: I am still waiting for parcel P219., given: {world: {status: lost in transit}},
   expected: {tool_calls: [track, resend], world: {outcome: resent}}}
- {id: test-6, split: test, input: I am still waiting for parcel P226., given: {world: {status: held at customs}},
   expected: {tool_calls: [track, escalate], world: {outcome: escalated}}}
- {id: test-7, split: test, input: I am still waiting for parcel P233., given: {world: {status: returned to sender}},
   expected: {tool_calls: [track, refund], world: {outcome: refunded}}}
- {id: test-8, split: test, input: I am still waiting for parcel P240., given: {world: {status: signed for}},
   expected: {tool_calls: [track, escalate], world: {outcome: escalated}}}
- {id: test-9, split: test, input: Please sort out parcel P247., given: {world: {status: lost in transit}},
   expected: {tool_calls: [track, resend], world: {outcome: resent}}}
- {id: test-10, split: test, input: Please sort out parcel P254., given: {world: {status: held at customs}},
   expected: {tool_calls: [track, escalate], world: {outcome: escalated}}}
- {id: test-11, split: test, input: Please sort out parcel P261., given: {world: {status: returned to sender}},
   expected: {tool_calls: [track, refund], world: {outcome: refunded}}}
- {id: test-12, split: test, input: Please sort out parcel P268., given: {world: {status: signed for}},
   expected: {tool_calls: [track, escalate], world: {outcome: escalated}}}
