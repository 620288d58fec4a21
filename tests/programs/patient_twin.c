/* A second static function of a name that patient.c has. */
static int twin(void) { return 2; }
int other_twin(void) { return twin(); }
