/* A bank with a bug: the balance changes although nobody made a deposit.
   A watchpoint finds the line that does it. */
#include <stdio.h>

struct account {
    int recent[4];
    int balance;
};

struct account account;

static void deposit(int amount)
{
    account.balance += amount;
}

static void clear_history(void)
{
    int *entry = account.recent;
    for (int i = 0; i <= 4; i++) /* one too far */
        entry[i] = 0;
}

int main(void)
{
    deposit(100);
    clear_history();
    printf("balance: %d\n", account.balance);
    return 0;
}
