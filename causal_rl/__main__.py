from causal_rl.cli import main

main()
