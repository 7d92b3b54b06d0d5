import t from 'tap';
import { backupRound } from '#test/backups.js';
import { s3Variables } from '#test/s3.js';

backupRound(t, s3Variables().SLUICE_STORE, s3Variables());
