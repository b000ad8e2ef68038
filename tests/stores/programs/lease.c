/* A claim store to link statically: lease BEGIN_STATEMENT. It reads requests just well enough. */
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static sqlite3 *db;

static int count_row(void *count, int columns, char **values, char **names) {
    return ++*(int *)count, 0;
}

static void claim(const char *begin, char *request) {
    /* The message's id stays as JSON text, which is equal when the ids are. */
    char *message = strstr(request, "\"message\":");
    char *handle = strstr(message, ",\"handle\":");
    *handle = 0;
    char *find = sqlite3_mprintf("%s; select 1 from lease where id = %Q", begin, message);
    char *take = sqlite3_mprintf("insert into lease values (%Q); commit", message);
    int taken = 0;
    if (sqlite3_exec(db, find, count_row, &taken, 0) ||
        sqlite3_exec(db, taken ? "commit" : take, 0, 0, 0)) {
        printf("{\"error\": {\"kind\": \"failed\", \"message\": \"code %d\"}}\n",
               sqlite3_extended_errcode(db));
        sqlite3_exec(db, "rollback", 0, 0, 0);
    } else {
        printf("{\"ok\": %s}\n", taken ? "false" : "true");
    }
    sqlite3_free(find);
    sqlite3_free(take);
}

int main(int count, char **arguments) {
    char request[4096];
    sqlite3_open(getenv("DATABASE_URL") + strlen("sqlite:///"), &db);
    sqlite3_busy_timeout(db, 5000);
    setvbuf(stdout, 0, _IOLBF, 0);
    while (fgets(request, sizeof request, stdin)) {
        if (strstr(request, "{\"op\":\"describe\"")) {
            puts("{\"ok\": {\"ops\": [\"setup\", \"claim\"], \"databases\": [\"sqlite\"]}}");
        } else if (strstr(request, "{\"op\":\"setup\"")) {
            sqlite3_exec(db, "pragma journal_mode = wal; create table lease (id text)", 0, 0, 0);
            puts("{\"ok\": null}");
        } else {
            claim(arguments[1], request);
        }
    }
}
