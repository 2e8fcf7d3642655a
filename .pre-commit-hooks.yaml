# require_serial: onnxlint runs its own workers, and judges input shapes across all the files.
- id: onnxlint
  name: onnxlint
  description: Report the ONNX nodes that an accelerator's compiler will refuse.
  entry: onnxlint check --force-exclude
  language: python
  files: (?i)\.onnx$
  require_serial: true
  minimum_pre_commit_version: "2.9.2"

- id: onnxlint-fix
  name: onnxlint fix
  description: Rewrite those nodes in place, and verify that the results are unchanged.
  entry: onnxlint fix --in-place --force-exclude
  language: python
  files: (?i)\.onnx$
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
