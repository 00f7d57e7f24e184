#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

struct ssl_ctx_st;
struct ssl_st;

namespace troupe::net {

/// An identity, and whom to trust. Files are read once; a bad one throws std::runtime_error.
class tls_context {
public:
  /// Sets up TLS 1.3, in which each end proves that it holds this file's key. No date is looked at.
  static tls_context for_cluster(const std::filesystem::path& key_file);
  /// Sets up a server for TLS 1.2 and later. The certificate's file may go on with its chain.
  static tls_context for_https(const std::filesystem::path& certificate_file,
                               const std::filesystem::path& key_file);

private:
  friend class tls_session;
  explicit tls_context(int oldest_version);

  std::shared_ptr<ssl_ctx_st> context_;
};

/// One end of a TLS connection, without the I/O: its owner carries the bytes.
class tls_session {
public:
  enum class role { client, server };

  tls_session(const tls_context& context, role side);

  /// Takes bytes from the peer and appends what they hold to `plain`. A client starts with none.
  /// Returns false once the session has ended or failed.
  bool receive(std::string_view encrypted, std::string& plain);
  /// Encrypts bytes for the peer. The session must be established.
  void send(std::string_view plain);
  /// Tells the peer that nothing more will be sent.
  void finish();
  /// Takes what is to go to the peer, after `receive`, `send` or `finish`.
  std::string take_output();
  [[nodiscard]] bool has_output() const { return !output_.empty(); }

  [[nodiscard]] bool established() const;
  /// After `receive` returned false: whether one end refused the other's key, and the reason.
  [[nodiscard]] bool key_refused() const;
  [[nodiscard]] std::string failure() const;

private:
  void collect_output();

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> session_;
  std::string output_;
  unsigned long error_ = 0;
};

} // namespace troupe::net
