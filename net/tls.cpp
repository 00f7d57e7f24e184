#include "net/tls.hpp"

#include "base/files.hpp"

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <array>
#include <utility>

namespace troupe::net {
namespace {

constexpr std::size_t record_bytes = SSL3_RT_MAX_PLAIN_LENGTH;

std::string describe(unsigned long error) {
  const char* reason = ERR_reason_error_string(error);
  return reason != nullptr ? reason : "the session ended";
}

/// Gives no pass phrase, which OpenSSL would otherwise ask for on the terminal.
int no_pass_phrase(char*, int, int, void*) {
  return -1;
}

auto reader_of(const std::string& text) {
  return std::unique_ptr<BIO, decltype(&BIO_free)>(
      BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
}

void use_certificates(SSL_CTX* context, const std::string& pem) {
  const auto reader = reader_of(pem);
  const auto next = [&] {
    return std::unique_ptr<X509, decltype(&X509_free)>(
        PEM_read_bio_X509(reader.get(), nullptr, no_pass_phrase, nullptr), X509_free);
  };
  const auto own = next();
  if (!own)
    throw std::runtime_error("it holds no certificate in PEM form");
  ERR_clear_error();
  if (SSL_CTX_use_certificate(context, own.get()) != 1)
    throw std::runtime_error(describe(ERR_get_error()));
  while (const auto issuer = next())
    if (SSL_CTX_add1_chain_cert(context, issuer.get()) != 1)
      throw std::runtime_error(describe(ERR_get_error()));
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
    throw std::runtime_error("a certificate of its chain is damaged");
}

void use_private_key(SSL_CTX* context, const std::string& pem) {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(reader_of(pem).get(), nullptr, no_pass_phrase, nullptr),
      EVP_PKEY_free);
  if (!key)
    throw std::runtime_error("it holds no unencrypted private key in PEM form");
  if (SSL_CTX_use_PrivateKey(context, key.get()) != 1 || SSL_CTX_check_private_key(context) != 1)
    throw std::runtime_error("the private key does not belong to the certificate");
}

/// Stands in for the checks of chain and dates. The handshake proves that the peer holds the key.
int has_our_key(X509_STORE_CTX* store, void* context) {
  const EVP_PKEY* theirs = X509_get0_pubkey(X509_STORE_CTX_get0_cert(store));
  if (theirs != nullptr &&
      EVP_PKEY_eq(theirs, SSL_CTX_get0_privatekey(static_cast<SSL_CTX*>(context))) == 1)
    return 1;
  X509_STORE_CTX_set_error(store, X509_V_ERR_CERT_REJECTED);
  return 0;
}

} // namespace

tls_context::tls_context(int oldest_version) : context_(SSL_CTX_new(TLS_method()), SSL_CTX_free) {
  if (!context_)
    throw std::runtime_error("cannot set up TLS: " + describe(ERR_get_error()));
  SSL_CTX_set_min_proto_version(context_.get(), oldest_version);
  SSL_CTX_set_options(context_.get(), SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(context_.get(), SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
  SSL_CTX_set_session_cache_mode(context_.get(), SSL_SESS_CACHE_OFF);
}

tls_context tls_context::for_cluster(const std::filesystem::path& key_file) {
  tls_context result(TLS1_3_VERSION);
  SSL_CTX* context = result.context_.get();
  try {
    const std::string pem = read_file(key_file);
    use_certificates(context, pem);
    use_private_key(context, pem);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        fmt::format("cannot use the cluster key {}: {}. Copy the file that `troupe keygen` wrote",
                    key_file.string(), error.what()));
  }
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_cert_verify_callback(context, has_our_key, context);
  SSL_CTX_set_num_tickets(context, 0);
  // Bounds what a stranger can make this end set aside.
  SSL_CTX_set_max_cert_list(context, record_bytes);
  return result;
}

tls_context tls_context::for_https(const std::filesystem::path& certificate_file,
                                   const std::filesystem::path& key_file) {
  tls_context result(TLS1_2_VERSION);
  const auto load = [&](const char* flag, const std::filesystem::path& file, auto use) {
    try {
      use(result.context_.get(), read_file(file));
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(
          fmt::format("cannot use {} {}: {}", flag, file.string(), error.what()));
    }
  };
  load("--tls-cert", certificate_file, use_certificates);
  load("--tls-key", key_file, use_private_key);
  return result;
}

tls_session::tls_session(const tls_context& context, role side)
    : session_(SSL_new(context.context_.get()), SSL_free) {
  if (!session_)
    throw std::bad_alloc();
  SSL_set_bio(session_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  if (side == role::client)
    SSL_set_connect_state(session_.get());
  else
    SSL_set_accept_state(session_.get());
}

bool tls_session::receive(std::string_view encrypted, std::string& plain) {
  ERR_clear_error();
  BIO_write(SSL_get_rbio(session_.get()), encrypted.data(), static_cast<int>(encrypted.size()));
  std::array<char, record_bytes> record;
  int size = 0;
  while ((size = SSL_read(session_.get(), record.data(), record.size())) > 0)
    plain.append(record.data(), size);
  const bool goes_on = SSL_get_error(session_.get(), size) == SSL_ERROR_WANT_READ;
  error_ = ERR_peek_last_error();
  collect_output();
  return goes_on;
}

void tls_session::send(std::string_view plain) {
  // A record at a time, because OpenSSL's memory buffer never shrinks. Writing to it fails only
  // in a session that `receive` has reported as failed.
  for (std::size_t start = 0; start < plain.size(); start += record_bytes) {
    const std::string_view record = plain.substr(start, record_bytes);
    SSL_write(session_.get(), record.data(), static_cast<int>(record.size()));
    collect_output();
  }
}

void tls_session::finish() {
  SSL_shutdown(session_.get());
  collect_output();
}

std::string tls_session::take_output() {
  return std::exchange(output_, {});
}

bool tls_session::established() const {
  return SSL_is_init_finished(session_.get()) == 1;
}

bool tls_session::key_refused() const {
  const int reason = ERR_GET_REASON(error_);
  return reason == SSL_R_CERTIFICATE_VERIFY_FAILED || reason == SSL_R_SSLV3_ALERT_BAD_CERTIFICATE;
}

std::string tls_session::failure() const {
  return describe(error_);
}

void tls_session::collect_output() {
  BIO* pending = SSL_get_wbio(session_.get());
  const std::size_t size = BIO_ctrl_pending(pending);
  output_.resize(output_.size() + size);
  BIO_read(pending, output_.data() + output_.size() - size, static_cast<int>(size));
}

} // namespace troupe::net
