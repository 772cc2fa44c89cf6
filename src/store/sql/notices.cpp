#include "store/sql/notices.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <mutex>
#include <set>
#include <thread>

#include "base/text.hpp"
#include "store/sql/postgres_link.hpp"

namespace berth::store {
namespace {

/// PostgreSQL takes 8000.
constexpr std::size_t max_notice = 7000;
constexpr std::size_t max_unsent_topics = 10'000;
constexpr auto probe_interval = 5s;

/// Topics that come meanwhile share a notice.
constexpr auto notice_interval = 5ms;

class PostgresNotices final : public Notices {
public:
    PostgresNotices(std::string url, Executor executor, Receiver receive);
    void send(std::string topic) override;

private:
    void keep_listening(const std::stop_token& stop);
    void converse(PostgresLink& link, const std::stop_token& stop);

    std::string url_;
    Executor executor_;
    Receiver receive_;
    Fd alarm_;
    std::mutex mutex_;
    std::set<std::string> unsent_;
    std::jthread thread_;
};

PostgresNotices::PostgresNotices(std::string url, Executor executor, Receiver receive)
    : url_(std::move(url)),
      executor_(std::move(executor)),
      receive_(std::move(receive)),
      alarm_(check(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")),
      thread_([this](const std::stop_token& stop) { keep_listening(stop); }) {}

void PostgresNotices::send(std::string topic) {
    const std::scoped_lock lock(mutex_);
    if (unsent_.empty()) ::eventfd_write(alarm_.get(), 1);
    unsent_.insert(unsent_.size() < max_unsent_topics ? std::move(topic) : everything);
}

void PostgresNotices::keep_listening(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
        try {
            PostgresLink link(url_, "berth notices");
            link.run_script("SET synchronous_commit = off; LISTEN berth");
            executor_.execute([this] { receive_(everything); });
            converse(link, stop);
        } catch (const Error&) {
            send(everything);
            std::this_thread::sleep_for(500ms);
        }
    }
}

void PostgresNotices::converse(PostgresLink& link, const std::stop_token& stop) {
    for (Deadline probe_at = after(probe_interval); !stop.stop_requested();) {
        eventfd_t ignored = 0;
        ::eventfd_read(alarm_.get(), &ignored);
        std::unique_lock lock(mutex_);
        const std::set<std::string> topics = std::exchange(unsent_, {});
        lock.unlock();
        std::string lines;
        for (const std::string& topic : topics) {
            lines += topic + "\n";
            if (lines.size() > max_notice || topic == *topics.rbegin())
                link.run("SELECT pg_notify('berth', ?)", {std::exchange(lines, {})});
        }
        if (Clock::now() > probe_at) {
            link.run_script("SELECT 1");
            probe_at = after(probe_interval);
        }
        for (std::string& notice : link.take_notices()) {
            executor_.execute([this, received = std::move(notice)] {
                for (const std::string& topic : split(trim(received), '\n')) receive_(topic);
            });
        }
        if (!topics.empty()) std::this_thread::sleep_for(notice_interval);
        std::array<pollfd, 2> waits{{{link.socket(), POLLIN, 0}, {alarm_.get(), POLLIN, 0}}};
        ::poll(waits.data(), waits.size(), 1000);
    }
}

}  // namespace

std::unique_ptr<Notices> open_postgres_notices(std::string url, Executor executor, Notices::Receiver receive) {
    return std::make_unique<PostgresNotices>(std::move(url), std::move(executor), std::move(receive));
}

}  // namespace berth::store
