// Usage: chat [URL [MODEL]]
// Streams a reply with libcurl and Boost.JSON.

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <curl/curl.h>

#include <iostream>
#include <memory>
#include <string>

namespace {

namespace json = boost::json;

struct reply {
  /// What has arrived and is not text: part of an event, or an error.
  std::string unread;
  /// A stream that ends without [DONE] has failed.
  bool done = false;
};

/// Events are "data: ", one line of JSON and a blank line; they may arrive cut anywhere.
void print_events(reply& stream) {
  constexpr std::string_view prefix = "data: ";
  for (std::size_t end = 0; (end = stream.unread.find("\n\n")) != std::string::npos;) {
    const std::string event = stream.unread.substr(prefix.size(), end - prefix.size());
    stream.done = event == "[DONE]";
    if (!stream.done) {
      const json::value chunk = json::parse(event);
      std::cout << chunk.at_pointer("/choices/0/delta/content").as_string().subview() << std::flush;
    }
    stream.unread.erase(0, end + 2);
  }
}

std::size_t receive(char* bytes, std::size_t /*one*/, std::size_t size, void* context) {
  reply& stream = *static_cast<reply*>(context);
  try {
    stream.unread.append(bytes, size);
    print_events(stream);
    return size;
  } catch (const std::exception&) { // An error event has no choices.
    return 0;
  }
}

void chat(const std::string& url, std::string_view model) {
  const json::object question{{"role", "user"}, {"content", "What is the capital of France?"}};
  const std::string body = serialize(json::object{{"model", model},
                                                  {"messages", json::array(1, question)},
                                                  {"temperature", 0},
                                                  {"stream", true}});
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(),
                                                                 curl_easy_cleanup);
  reply stream;
  curl_easy_setopt(curl.get(), CURLOPT_URL, (url + "/v1/chat/completions").c_str());
  curl_easy_setopt(curl.get(), CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl.get(), CURLOPT_POSTFIELDS, body.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, receive);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &stream);
  const CURLcode result = curl_easy_perform(curl.get());
  if (!stream.done)
    throw std::runtime_error(stream.unread.empty() ? curl_easy_strerror(result) : stream.unread);
  std::cout << '\n';
}

} // namespace

int main(int argc, char** argv) {
  try {
    chat(argc > 1 ? argv[1] : "http://127.0.0.1:8080",
         argc > 2 ? argv[2] : "HuggingFaceTB/SmolLM2-135M-Instruct");
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
