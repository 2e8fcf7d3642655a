from onnxlint.cli.main import main

main()
