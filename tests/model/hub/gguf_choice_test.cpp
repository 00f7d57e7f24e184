#include "config/gguf_names.hpp"
#include "config/local_model.hpp"
#include "model/hub/hub.hpp"
#include "model/hub/hub_name.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scratch_folder.hpp"

#include <boost/algorithm/string/split.hpp>

#include <random>
#include <set>

namespace troupe::test {
namespace {

namespace fs = std::filesystem;
using names = std::vector<std::string>;

const names repository{"README.md",
                       "imatrix-m.gguf",
                       "m-BF16.gguf",
                       "m-IQ4_XS.GGUF",
                       "m-Q4_0.gguf",
                       "m-Q4_0_4_4.gguf",
                       "m-Q4_K.gguf",
                       "m-Q4_K_M.gguf",
                       "m-Q6_K_L.gguf",
                       "m-UD-Q4_K_XL.gguf",
                       "m.Q6_K.gguf",
                       "m-f16.gguf",
                       "mmproj-m-F16.gguf",
                       "mtp-m-Q4_K_M.gguf",
                       "eagle3-m-Q8_0.gguf",
                       "Q8_0/m-Q8_0-00002-of-00002.gguf",
                       "Q8_0/m-Q8_0-00001-of-00002.gguf"};
const names split_parts{"Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"};

TEST_CASE("a tag is a whole token of a file's name, in any case") {
  const auto [tag, parts] = GENERATE(table<std::string, names>({
      {"", {"m-Q4_K_M.gguf"}},
      {"q4_k_m", {"m-Q4_K_M.gguf"}},
      {"Q4_K", {"m-Q4_K.gguf"}},
      {"Q4_0", {"m-Q4_0.gguf"}},
      {"Q4_0_4_4", {"m-Q4_0_4_4.gguf"}},
      {"Q6_K", {"m.Q6_K.gguf"}},
      {"F16", {"m-f16.gguf"}},
      {"bf16", {"m-BF16.gguf"}},
      {"IQ4_XS", {"m-IQ4_XS.GGUF"}},
      {"UD-Q4_K_XL", {"m-UD-Q4_K_XL.gguf"}},
      {"Q4_K_XL", {"m-UD-Q4_K_XL.gguf"}},
      {"Q8_0", split_parts},
      {"Q8_0/m-Q8_0-00002-of-00002.gguf", split_parts},
      {"mtp-m-Q4_K_M.gguf", {"mtp-m-Q4_K_M.gguf"}},
  }));
  CHECK(choose_gguf(repository, tag, "o/r") == parts);
}

TEST_CASE("without a tag the choice is Q4_K_M, Q8_0 or a lone model") {
  CHECK(choose_gguf({"m-F16.gguf", "m-Q8_0.gguf"}, "", "o/r") == names{"m-Q8_0.gguf"});
  CHECK(choose_gguf({"mmproj-Q8_0.gguf", "m-MTP-Q2_K.gguf"}, "", "o/r") ==
        names{"m-MTP-Q2_K.gguf"});
  CHECK_THROWS_WITH(choose_gguf({"m-Q2_K.gguf", "m-Q6_K.gguf"}, "", "o/r"),
                    mentions("Name one: o/r:Q2_K, o/r:Q6_K"));
  CHECK_THROWS_WITH(choose_gguf({"a-Q4_K_M.gguf", "b-Q4_K_M.gguf", "a-Q8_0.gguf"}, "", "o/r"),
                    mentions("several") && mentions("o/r:a-Q4_K_M, o/r:b-Q4_K_M") &&
                        !mentions("Q8_0"));
}

TEST_CASE("a whole file and parts of the same name are one model") {
  const names halves{"m-q4_k_m-00001-of-00002.gguf", "m-q4_k_m-00002-of-00002.gguf"};
  names files{halves[0], halves[1], "m-q4_k_m-00001-of-00001.gguf", "m-q4_k_m.gguf", "m-q8_0.gguf"};
  for (const char* tag : {"", "Q4_K_M"})
    CHECK(choose_gguf(files, tag, "o/r") == names{"m-q4_k_m.gguf"});
  CHECK(choose_gguf(files, halves[1], "o/r") == halves);
  CHECK(list_gguf_choices(files, "o/r") == " o/r:q4_k_m, o/r:q8_0");
  const names thirds{"m-00001-of-00003.gguf", "m-00002-of-00003.gguf", "m-00003-of-00003.gguf"};
  files = thirds;
  files.emplace_back("m-00001-of-00002.gguf");
  CHECK(choose_gguf(files, "", "o/r") == thirds);
}

TEST_CASE("a tag prefers a file to its UD variant") {
  const std::string variant = GENERATE("M-UD-Q4_K_M.gguf", "UD-Q4_K_M/M-UD-Q4_K_M.gguf");
  const names files{variant, "M-Q4_K_M.gguf"};
  for (const char* tag : {"", "q4_k_m"})
    CHECK(choose_gguf(files, tag, "o/r") == names{"M-Q4_K_M.gguf"});
  CHECK(choose_gguf(files, "UD-Q4_K_M", "o/r") == names{variant});
  CHECK(list_gguf_choices(files, "o/r") == " o/r:Q4_K_M, o/r:UD-Q4_K_M");
  CHECK_THROWS_WITH(choose_gguf(files, "M", "o/r"), mentions("several"));
  CHECK_THROWS_WITH(choose_gguf({variant, "Other-Q4_K_M.gguf"}, "", "o/r"), mentions("several"));
}

TEST_CASE("a choice that cannot be made says why") {
  for (const char* tag : {"Q4", "K_M", "Q4_.", "gguf", "00001", "m-Q5_0.gguf"})
    CHECK_THROWS_WITH(choose_gguf(repository, tag, "o/r"),
                      mentions("none") && mentions("o/r:UD-Q4_K_XL") && !mentions("mmproj"));
  CHECK_THROWS_WITH(choose_gguf({"m-Q8_0.gguf"}, "Q4_0", "o/r"), mentions("o/r:Q8_0"));
  CHECK_THROWS_WITH(choose_gguf({"README.md"}, "Q4_0", "o/r"), mentions("no GGUF files"));
  CHECK_THROWS_WITH(choose_gguf({"mmproj-F16.gguf"}, "", "o/r"),
                    mentions("projectors") && mentions("o/r:mmproj-F16.gguf"));
  CHECK_THROWS_WITH(choose_gguf({"m-00002-of-00003.gguf", "m-00003-of-00003.gguf"}, "", "o/r"),
                    mentions("part 1 of 3 is missing: m-00001-of-00003.gguf"));
  CHECK(list_gguf_choices({"it's $(x).gguf"}, "o/r") == R"( 'o/r:it'\''s $(x)')");
}

TEST_CASE("every listed choice, once pasted, picks a model of its own") {
  const names tokens{"m",   "M",      "UD",  "Q4_K", "Q4_K_M", "q4_k_m",
                     "F16", "latest", "a@b", "c:d",  "gguf"};
  const unsigned seed = GENERATE(range(0U, 200U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  std::set<std::string> stems;
  std::set<names> models;
  while (models.size() < 8) {
    std::string stem = tokens[random() % tokens.size()];
    while (random() % 3 != 0)
      stem += "--./"[random() % 4] + tokens[random() % tokens.size()];
    if (!stems.insert(stem).second)
      continue;
    models.insert(random() % 4 != 0
                      ? names{stem + ".gguf"}
                      : names{stem + "-00001-of-00002.gguf", stem + "-00002-of-00002.gguf"});
  }
  names files;
  for (const names& parts : models)
    files.insert(files.end(), parts.begin(), parts.end());

  const std::string source = seed % 2 == 0 ? "o/r" : "o/r@v2";
  names choices;
  boost::split(choices, list_gguf_choices(files, source), [](char c) { return c == ','; });
  std::set<names> picked;
  for (const std::string& choice : choices) {
    const auto name = hub::hub_name::parse(choice.substr(1));
    REQUIRE(name);
    CHECK(name->without_tag() == source);
    picked.insert(choose_gguf(files, name->tag, source));
  }
  CHECK(picked == models);
}

TEST_CASE("a GGUF file is opened by the path of any part, through links, or by its magic") {
  const scratch_folder disk;
  const auto parts_at = [&](const char* path) {
    return open_model(disk.path() / path)->gguf_parts();
  };
  const names parts{"m-00001-of-00002.GGUF", "m-00002-of-00002.GGUF"};
  disk.write("snapshot/" + parts[0], "GGUF 1");
  disk.write("blobs/2", "GGUF 2");
  CHECK_THROWS_WITH(parts_at("snapshot/m-00001-of-00002.GGUF"), mentions("missing: " + parts[1]));

  fs::create_symlink("../blobs/2", disk.path() / "snapshot" / parts[1]);
  fs::create_symlink("snapshot/" + parts[1], disk.path() / "mine");
  CHECK(parts_at("snapshot/m-00002-of-00002.GGUF") == parts);
  CHECK(parts_at("mine") == parts);
  CHECK(open_model(disk.path() / "mine")->sha256(parts[0]) == sha256_hex("GGUF 1"));
  CHECK(parts_at("blobs/2") == names{"2"});

  fs::create_symlink("gone", disk.path() / "broken.gguf");
  CHECK_THROWS_WITH(parts_at("broken.gguf"), mentions("a link to gone"));
}

TEST_CASE("a folder is a GGUF model if it has no safetensors, or is given a tag") {
  const scratch_folder disk;
  const std::string folder = disk.path() / "a:b";
  disk.write("a:b/config.json", "{}");
  CHECK(open_model(folder)->gguf_parts().empty());
  CHECK_THROWS_WITH(open_model(folder + ":Q8_0"), mentions("no GGUF files"));

  for (const std::string& file : repository)
    disk.write("a:b/" + file, "GGUF");
  disk.write("a:b/._m-Q4_K_M.gguf", "");
  CHECK(open_model(folder)->gguf_parts() == names{"m-Q4_K_M.gguf"});
  CHECK_THROWS_WITH(open_model(folder + ":Q3_K"), mentions(folder + ":Q6_K_L"));

  disk.write("a:b/model.safetensors", "");
  CHECK(open_model(folder)->gguf_parts().empty());
  CHECK(open_model(folder + "/:q8_0")->gguf_parts() == split_parts);
}

TEST_CASE("a GGUF file has one name, by whatever path it is reached") {
  const scratch_folder disk;
  const std::string folder = disk.path();
  for (const std::string& part : split_parts)
    disk.write(part, "GGUF");
  for (const char* rest : {"", ":q8_0", "/Q8_0", "/Q8_0/../Q8_0/m-Q8_0-00002-of-00002.gguf"})
    CHECK(local_gguf_name(folder + rest) == "m-Q8_0.gguf");
  CHECK(local_gguf_name(folder + ":Q4_0") == std::nullopt);
  CHECK(local_gguf_name("owner/tiny:Q8_0") == std::nullopt);
  CHECK(local_gguf_name(data_folder() / "models/llama") == std::nullopt);
}

} // namespace
} // namespace troupe::test
