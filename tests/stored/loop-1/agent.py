from agent_evals.lessons import current_lessons


def agent(text):
    return "Noted." if current_lessons() else "What?"
