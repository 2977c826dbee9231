from pyomo_cbca.cli.main import main

if __name__ == "__main__":
    main()
