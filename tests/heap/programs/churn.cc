// Threads that allocate all the time, free one another's blocks, and come and go.
#include <cstdio>
#include <map>
#include <mutex>
#include <random>
#include <string>
#include <thread>
#include <vector>

static std::mutex lock;
static std::map<unsigned, std::string> shared;

static void work(unsigned seed)
{
    std::minstd_rand random(seed);
    std::vector<std::vector<char>> own(300);
    for (int i = 0; i < 20000; i++) {
        size_t limit = i % 500 ? i % 10 ? 150 : 5000 : 400000;
        std::vector<char> fresh;
        fresh.reserve(random() % limit);
        own[random() % own.size()] = std::move(fresh);
        if (i % 8 == 0) {
            std::string text(random() % 300, 'x');
            std::lock_guard<std::mutex> guard(lock);
            shared[random() % 1000].swap(text);
        }
    }
}

int main()
{
    std::puts("started");
    std::fflush(stdout);
    for (unsigned seed = 1;;) {
        std::vector<std::thread> threads;
        for (int i = 0; i < 4; i++)
            threads.emplace_back(work, seed++);
        for (auto &thread : threads)
            thread.join();
    }
}
