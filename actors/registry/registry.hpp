#pragma once

#include "messages/interfaces.hpp"

#include <future>
#include <variant>

namespace troupe {

template <class Question, class Answer>
struct promised {
  Question question;
  std::promise<Answer> answer;
};

/// From a thread that is no actor. One that is dropped, or is invalid, breaks its promise.
struct program_question {
  std::variant<promised<declare_records, std::vector<bool>>,
               promised<look_up, std::vector<std::vector<instance_record>>>,
               promised<list_records, std::vector<instance_record>>>
      asked;
};

/// Holds the expiring records of who serves what.
registry_actor spawn_registry(caf::actor_system& system);

} // namespace troupe
