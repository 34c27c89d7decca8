#pragma once

#include <exception>
#include <string>

// Null, or the message of what `work` threw.
template <typename Work>
const char* guarded(Work work) {
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    thread_local std::string message;
    message = error.what();
    return message.c_str();
  }
}
