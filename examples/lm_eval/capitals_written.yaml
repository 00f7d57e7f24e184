# The same questions, with an answer that the model writes.
include: capitals.yaml
task: capitals_written
output_type: generate_until
doc_to_choice: null
doc_to_target: " {{choices[answer]}}"
generation_kwargs:
  until: [".", ",", "\n"]
  max_gen_toks: 8
metric_list:
  - metric: exact_match
