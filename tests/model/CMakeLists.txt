troupe_test(model decoder_test.cpp encoder_test.cpp families_test.cpp
  fresh_pages_test.cpp model_card_test.cpp model_files_test.cpp
  published_models_test.cpp random_checkpoint_test.cpp LINK troupe_model)
troupe_test(hub
  hub/damaged_cache_test.cpp hub/gguf_choice_test.cpp hub/gguf_hub_test.cpp
  hub/hub_settings_test.cpp hub/hub_test.cpp hub/unservable_test.cpp
  LINK troupe_model troupe_mock_server)
troupe_library(gguf_writer gguf_writer.cpp LINK troupe_model troupe_test_support)
troupe_test(gguf gguf_architectures_test.cpp gguf_file_test.cpp gguf_model_test.cpp
  gguf_published_test.cpp gguf_variants_test.cpp LINK troupe_gguf_writer)
troupe_test(budget budget_test.cpp LINK troupe_model)
