"""Recorded chats in which an agent calls tools and reports on them."""

import json


def did(name, result, /, **args):
    return name, args, result if isinstance(result, str) else json.dumps(result)


def talk(*steps, tools=()):
    """A case of texts, which the user and the agent say in turn, and of calls between them."""
    messages, role = [], "user"
    for number, step in enumerate(steps):
        if isinstance(step, str):
            messages.append({"role": role, "content": step})
            role = "assistant" if role == "user" else "user"
            continue
        name, args, result = step
        function = {"name": name, "arguments": json.dumps(args)}
        request = {"id": str(number), "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "tool_calls": [request]})
        messages.append({"role": "tool", "tool_call_id": str(number), "content": result})
    names = [*tools, *(step[0] for step in steps if not isinstance(step, str))] if tools else []
    offered = [{"type": "function", "function": {"name": name}} for name in dict.fromkeys(names)]
    return {"messages": messages} | ({"tools": offered} if offered else {})
