#include "net/cluster/cluster_address.hpp"
#include "net/cluster/descriptor.hpp"

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include <fcntl.h>

#include <cstring>
#include <memory>

namespace troupe::net {
namespace {

std::string new_key_as_pem() {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"), EVP_PKEY_free);
  const std::unique_ptr<X509, decltype(&X509_free)> owned(X509_new(), X509_free);
  const std::unique_ptr<BIO, decltype(&BIO_free)> pem(BIO_new(BIO_s_mem()), BIO_free);
  X509* certificate = owned.get();
  const auto* subject = reinterpret_cast<const unsigned char*>("Troupe cluster");
  const bool made =
      key && owned && pem && ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1) &&
      X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName, MBSTRING_ASC,
                                 subject, -1, -1, 0) &&
      X509_set_issuer_name(certificate, X509_get_subject_name(certificate)) &&
      ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), "19700101000000Z") &&
      ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), "99991231235959Z") &&
      X509_set_pubkey(certificate, key.get()) && X509_sign(certificate, key.get(), nullptr) > 0 &&
      PEM_write_bio_PrivateKey(pem.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) &&
      PEM_write_bio_X509(pem.get(), certificate);
  if (!made)
    throw std::runtime_error(
        fmt::format("cannot make a key: {}", ERR_error_string(ERR_get_error(), nullptr)));
  char* text = nullptr;
  const auto size = static_cast<std::size_t>(BIO_get_mem_data(pem.get(), &text));
  return {text, size};
}

} // namespace

void write_cluster_key(const std::filesystem::path& path) {
  const std::string pem = new_key_as_pem();
  const auto cannot_write = [&path](int error) {
    return std::runtime_error(fmt::format(
        "cannot write {}: {}", path.string(),
        error == EEXIST ? "it exists, and a key is never overwritten" : std::strerror(error)));
  };
  const descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (file.get() < 0)
    throw cannot_write(errno);
  errno = ENOSPC; // What a short write means.
  if (::write(file.get(), pem.data(), pem.size()) != std::ssize(pem) || ::fsync(file.get()) != 0) {
    const int error = errno;
    ::unlink(path.c_str());
    throw cannot_write(error);
  }
}

} // namespace troupe::net
