from vinpaint.cli import main

main()
