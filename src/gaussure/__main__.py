from gaussure._cli.app import main

main()
