// From a replica's call to the node agent's or the worker's method.
#pragma once

#include "cluster/agent/node_agent.hpp"
#include "cluster/calls.hpp"

namespace berth::cluster {

class Requests {
public:
    Requests(TaskGroup& tasks, NodeAgent& agent, worker::Worker& worker);

    /// For a connection to a replica. They borrow this.
    Connection::Handlers handlers();

private:
    struct Method {
        std::function<Task<json::value>(const WorkerRequest& request, json::value arguments)> run;
        bool in_job = false;
    };

    /// `handler` takes the request, and then the call's arguments.
    template <class Result, class... Parameters, class Handler>
    void on(WorkerCall<Result(Parameters...)> call, bool in_job, Handler handler);

    /// For a call of a job that needs no bookkeeping but the job's.
    template <class Result, class... Parameters>
    void pass_on(WorkerCall<Result(Parameters...)> call, Task<Result> (worker::Worker::*method)(Parameters...));

    void add_job_calls();
    void add_other_calls();
    Task<json::value> answer(std::string name, json::value body);
    Task<ScopeExit> await_turn(const WorkerRequest& request, bool transfers);
    Task<std::unique_ptr<channel::Stream>> open(json::value body);
    void take_notice(const std::string& name, const json::value& body);
    Task<worker::Worker::Busy> busy_ages(VmId vm);

    TaskGroup& tasks_;
    NodeAgent& agent_;
    worker::Worker& worker_;
    std::map<std::string, Method> methods_;
};

}  // namespace berth::cluster
