from colpo_services.cli.main import main

main()
