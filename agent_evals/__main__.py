from agent_evals.cli import main

main()
