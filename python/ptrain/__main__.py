from ptrain._program import main

main()
